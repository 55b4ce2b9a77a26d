"""Tests that the documentation's links, config examples and generated files match the product."""

import json
import re
from pathlib import Path
from textwrap import dedent
from urllib.parse import unquote

import pytest
from jsonschema import Draft7Validator
from ruamel.yaml import YAML

from examples.hints.src.gearbox_hints import Hints
from proxy.config import loader
from proxy.config.errors import ConfigError
from proxy.pipeline.stage import load_installed_stages
from scripts import config_reference

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("README*.md"), *ROOT.glob("docs/*.md")])
CODE_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


def read_text(path):
    return path.read_text(encoding="utf-8")


def get_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.+)", CODE_BLOCK.sub("", read_text(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def collect_config_examples():
    for page in PAGES:
        for number, (language, text) in enumerate(CODE_BLOCK.findall(read_text(page)), 1):
            if language in ("yaml", "yml") and re.search(r"^routes:", dedent(text), re.MULTILINE):
                yield pytest.param(dedent(text), id=f"{page.name}-{number}")
    yield pytest.param(example := read_text(ROOT / "config.example.yaml"), id="example")
    yield pytest.param(re.sub(r"(?m)^( *)#(?=\S|  )", r"\1", example), id="example-uncommented")


def get_schema_errors(text):
    schema = json.loads(read_text(ROOT / "config.schema.json"))
    Draft7Validator.check_schema(schema)
    return [error.message for error in Draft7Validator(schema).iter_errors(YAML(typ="safe").load(text))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    prose = re.sub(r"`[^`\n]*`", "", CODE_BLOCK.sub("", read_text(page)))
    broken_links = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)", prose):
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in get_anchors(target)):
            broken_links.append(link)
    assert not broken_links


@pytest.mark.parametrize("text", list(collect_config_examples()))
def test_config_examples_load_and_match_the_schema(text, tmp_path):
    for name in re.findall(r"\bfile: *([\w./-]+)", text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("A prompt.")
    (tmp_path / "config.yaml").write_text(text, encoding="utf-8")
    if f"{Hints.key}:" not in text:
        assert not get_schema_errors(text)
    config = loader.load_config(tmp_path / "config.yaml", (*load_installed_stages(), Hints))
    assert config.routes.keys() >= YAML().load(text)["routes"].keys()


@pytest.mark.parametrize(
    ("text", "is_valid"),
    [
        ("routes:", True),
        ("routes: {default: , other: {sections: , gear: }}", True),
        ("rutes: {}", False),
        ("routes: {a/b: {}}", False),
        ("routes: {default: {gear: {default: turbo}}}", False),
        ("routes: {default: {upstream: {provider: nobody}}}", False),
        ("routes: {default: {sections: [{text: Nameless}]}}", False),
        ("listen: {port: 70000}", False),
    ],
)
def test_schema_and_loader_accept_the_same_configs(text, is_valid, tmp_path):
    (tmp_path / "config.yaml").write_text(text)
    try:
        is_loaded = bool(loader.load_config(tmp_path / "config.yaml", load_installed_stages()))
    except ConfigError:
        is_loaded = False
    assert (is_loaded, not get_schema_errors(text)) == (is_valid, is_valid)


def test_generated_files_are_current():
    for file, text in config_reference.generate_files().items():
        assert read_text(file) == text, f"{file.name} is stale; run `{config_reference.COMMAND}`"
