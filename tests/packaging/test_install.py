"""Tests Gearbox installed without the development tools and run outside the checkout."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.dsh import start_dsh
from tests.support.images import make_screenshot

pytestmark = [
    pytest.mark.install,
    pytest.mark.uv,
    pytest.mark.git,
    pytest.mark.sandbox,
    pytest.mark.timeout(900),
]

ROOT = Path(__file__).parents[2]
CONSTRAINTS = ROOT / "constraints.txt"
LIST_INSTALLED_SCRIPT = """
from importlib.metadata import distributions, files
print(*files("dsh-gearbox"), *(package.name.replace("_", "-") for package in distributions()))
"""


@pytest.fixture(scope="module", params=["wheel", "git"])
def package_url(request, uv, tmp_path_factory):
    """The wheel is built from the working tree, by way of its sdist. The git URL gives the last commit."""
    if request.param == "git":
        return f"git+{ROOT.as_uri()}"
    output_directory = tmp_path_factory.mktemp("dist")
    uv("build", "--build-constraints", CONSTRAINTS, "--out-dir", output_directory, ROOT)
    return next(output_directory.glob("*.whl")).as_uri()


@pytest.fixture
def install_package(uv, package_url, tmp_path, monkeypatch):
    """Return a function that installs a requirement in a new environment and returns its interpreter."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)

    def install_requirement(name):
        uv("venv", "--python", sys.executable, "venv")
        uv("pip", "install", "--python", "venv", "--constraints", CONSTRAINTS, f"{name} @ {package_url}")
        return tmp_path / "venv" / Path(sys.executable).relative_to(sys.prefix)

    return install_requirement


async def test_installed_package_serves_prompts_ocr_and_dashboard(
    install_package, gearbox_process, provider, tmp_path, monkeypatch
):
    python = install_package("dsh-gearbox")
    monkeypatch.setattr("tests.support.gearbox.sys", SimpleNamespace(executable=python))
    await gearbox_process.start(sections=[{"name": "rules", "text": "HOUSE RULES"}], gear={"default": "fast"})
    async with start_dsh(tmp_path, gearbox_process.url, model="deepseek-v4-pro") as agent:
        turn = await agent.run("Fix this error", make_screenshot("KeyError: invoice 4711"))

    assert turn.final_response == "Done."
    assert not provider.last_request.has_image
    gear_prompt = (ROOT / "policies/gears/fast.md").read_text(encoding="utf-8").strip()
    assert "HOUSE RULES" in provider.last_request.system
    assert gear_prompt in provider.last_request.system
    assert "invoice 4711" in provider.last_request.prompt
    assert (await gearbox_process.get("health"))["status"] == "ok"

    for name in ("index.html", "main.js", "base.css", "icon.svg"):
        async with gearbox_process.http.get(f"{gearbox_process.url}/gearbox/static/{name}") as response:
            assert await response.text() == (ROOT / "gearbox_app/admin/static" / name).read_text("utf-8")


async def test_installed_bench_runs_a_built_in_task(install_package, gearbox, provider):
    executable = install_package("dsh-gearbox[dsh]").with_name("gearbox")
    gearbox.write_config()
    command = [executable, "bench", "--config", gearbox.config_file, "--limit=1", "--json"]
    result = await asyncio.to_thread(subprocess.run, command, stdout=subprocess.PIPE, check=True)
    arms = json.loads(result.stdout)["arms"]
    # The fake model replies "Done." without editing files, so the task's verifier must fail the run.
    assert [(arm["runs"], arm["passed"], arm["model_calls"]) for arm in arms.values()] == [(1, 0, 1)] * 2


def test_package_has_all_tracked_files_and_only_headless_opencv(install_package):
    installed = subprocess.check_output(
        [install_package("dsh-gearbox"), "-c", LIST_INSTALLED_SCRIPT], text=True
    ).split()
    tracked = subprocess.check_output(
        ["git", "ls-files", "gearbox_app", "policies", "proxy"], cwd=ROOT, text=True
    ).split()
    assert tracked
    assert set(tracked) <= set(installed)
    assert [name for name in installed if name.startswith("opencv")] == ["opencv-python-headless"]
