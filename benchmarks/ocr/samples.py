"""Renders seeded images with known text. It needs the fonts DejaVu and WenQuanYi Micro Hei."""

import io
from collections.abc import Callable
from random import Random
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

MONOSPACE_FONT, SANS_FONT, CHINESE_FONT = "DejaVuSansMono.ttf", "DejaVuSans.ttf", "wqy-microhei.ttc"
SCREEN_SIZE = 1440, 900

_WORDS = """
account address buffer cache client column commit config cursor default error event field filter
handler index invoice items label limit message offset order parser payload queue record request
result schema session status stream timeout token total update user value worker
""".split()  # noqa: SIM905
_CHINESE_WORDS = """
配置 文件 无法 读取 请求 超时 服务器 连接 失败 请检查 网络 设置 用户 权限 不足 数据库 正在 更新
订单 已经 提交 缓存 目录 删除 确认 之后 重新 启动 版本 依赖 安装 完成 警告 磁盘 空间 账户 密码
验证 日志 详情
""".split()  # noqa: SIM905
_CODE_TEMPLATES = (
    "def {a}_{b}(self, {c}: int = {n}) -> list[str]:",
    '    {a} = self.{b}.get("{c}", {n})',
    "    if len({a}) >= {n} and not {b}.is_{c}:",
    '        raise ValueError(f"invalid {a}: {{{b}!r}}")',
    "    for {a}, {b} in enumerate({c}[1:{n}]):",
    "        {a}[{b}] += {c} * 0.{n}  # see {a}",
    "    return {{'{a}': {b}, '{c}': {n}}}",
)
_TERMINAL_TEMPLATES = (
    "$ git log --oneline -n {n} -- src/{a}/{b}.py",
    "{h} Fix the {a} of the {b} {c}",
    '  File "/usr/lib/{a}/{b}_{c}.py", line {n}, in {a}',
    "2026-03-14 09:26:53,{n} WARNING {a}.{b}: {c}={h} retry in {n} ms",
    "-rw-r--r-- 1 root staff {n} Mar 14 {a}_{b}.json",
    "FAILED tests/test_{a}.py::test_{b}_{c} - KeyError: '{a}'",
)


class Sample(NamedTuple):
    kind: str
    file: bytes
    text: str


def render_samples(seed: int, count_per_kind: int) -> list[Sample]:
    samples = []
    for index in range(count_per_kind):
        for kind, render_image in _RENDERERS.items():
            image, lines = render_image(Random(f"{seed} {kind} {index}"))
            file = io.BytesIO()
            image.save(file, "JPEG" if kind == "tilted" else "PNG")
            samples.append(Sample(kind, file.getvalue(), "\n".join(lines)))
    return samples


def _fill_templates(random: Random, templates: tuple[str, ...], line_count: int) -> list[str]:
    return [
        template.format(
            **dict(zip("abc", random.sample(_WORDS, 3), strict=True)),
            n=random.randrange(1000),
            h=random.randbytes(4).hex(),
        )
        for template in random.choices(templates, k=line_count)
    ]


def _draw_lines(
    lines: list[str],
    font_name: str,
    size: int,
    colors: list[str],
    background: str,
    line_spacing: float = 1.55,
) -> Image.Image:
    image, font = Image.new("RGB", SCREEN_SIZE, background), ImageFont.truetype(font_name, size)
    for index, line in enumerate(lines):
        position = 40, 30 + index * round(size * line_spacing)
        ImageDraw.Draw(image).text(position, line, colors[index % len(colors)], font)
    return image


def _render_code(random: Random) -> tuple[Image.Image, list[str]]:
    lines = _fill_templates(random, _CODE_TEMPLATES, 30)
    colors, background = random.choice(
        [(["#24292f", "#0550ae"], "white"), (["#d4d4d4", "#ce9178"], "#1e1e1e")]
    )
    return _draw_lines(lines, MONOSPACE_FONT, random.randint(13, 17), colors, background), lines


def _render_terminal(random: Random) -> tuple[Image.Image, list[str]]:
    lines = _fill_templates(random, _TERMINAL_TEMPLATES, 30)
    colors = ["#cccccc", "#23d18b", "#f14c4c"]
    return _draw_lines(lines, MONOSPACE_FONT, random.randint(12, 16), colors, "#0c0c0c", 1.3), lines


def _render_table(random: Random) -> tuple[Image.Image, list[str]]:
    image, font = (
        Image.new("RGB", SCREEN_SIZE, "white"),
        ImageFont.truetype(SANS_FONT, random.randint(12, 17)),
    )
    draw, lines = ImageDraw.Draw(image), []
    for top in range(40, 600, 40):
        cells = [
            f"INV-{random.randrange(10**5):05}",
            " ".join(random.sample(_WORDS, 2)).capitalize(),
            str(random.randrange(30)),
            f"{random.uniform(0, 9999):,.2f}",
            f"{random.uniform(-50, 50):.1f}%",
        ]
        for index, cell in enumerate(cells):
            draw.rectangle((40 + 220 * index, top, 260 + 220 * index, top + 40), outline="#c0c0c0")
            draw.text((52 + 220 * index, top + 11), cell, "#202020", font)
        lines.append(" ".join(cells))
    return image, lines


def _render_chinese(random: Random) -> tuple[Image.Image, list[str]]:
    def make_clause() -> str:
        return "".join(random.sample(_CHINESE_WORDS, random.randint(3, 7)))

    lines = [f"{make_clause()}\N{FULLWIDTH COMMA}{make_clause()}。" for _ in range(20)]
    return _draw_lines(lines, CHINESE_FONT, random.randint(13, 20), ["#1f2329"], "#f5f6f7"), lines


def _render_tilted(random: Random) -> tuple[Image.Image, list[str]]:
    """Simulates a photograph of a page: rotation, perspective, uneven light, blur and sensor noise."""
    lines = [" ".join(random.sample(_WORDS, random.randint(4, 11))).capitalize() for _ in range(16)]
    page = Image.new("RGB", SCREEN_SIZE, "#e8e4da")
    page.paste(_draw_lines(lines, SANS_FONT, random.randint(19, 23), ["#282828"], "#e8e4da"), (120, 150))
    perspective = (1, 0, 0, 0, 1, 0, random.uniform(-4e-5, 4e-5), random.uniform(-4e-5, 4e-5))
    page = page.transform(
        SCREEN_SIZE, Image.Transform.PERSPECTIVE, perspective, Image.Resampling.BICUBIC, fillcolor="#504438"
    )
    angle = random.choice((-1, 1)) * random.uniform(1, 9)
    page = page.rotate(angle, Image.Resampling.BICUBIC, fillcolor="#504438")
    pixels = np.asarray(page.filter(ImageFilter.GaussianBlur(0.8))) * np.linspace(0.7, 1, page.width)[:, None]
    pixels += np.random.default_rng(random.getrandbits(32)).normal(0, 5, pixels.shape)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), lines


_RENDERERS: dict[str, Callable[[Random], tuple[Image.Image, list[str]]]] = {
    "code": _render_code,
    "terminal": _render_terminal,
    "table": _render_table,
    "chinese": _render_chinese,
    "tilted": _render_tilted,
}
