"""Each way to write a base URL in YAML: only that value changes, and `disconnect` restores the text."""

import pytest

URL = "https://llm.example/anthropic"
OTHER = "- id: other\n  config:\n"
BUILT_IN = "- id: llm-deepseek\n  config:\n"
ANCHORED = f"  config: &all\n    baseURL: {URL}\n"
PATCHES = {
    "anchor": f"{BUILT_IN}    baseURL: &url {URL}\n{OTHER}    baseURL: *url\n    more: [*url, *url]\n",
    "alias": f"{OTHER}    baseURL: &url {URL}\n{BUILT_IN}    baseURL: *url  # shared\n",
    "anchored-mapping": f"- id: llm-deepseek\n{ANCHORED}- id: other\n  config: *all\n",
    "aliased-mapping": f"- id: other\n{ANCHORED}- id: llm-deepseek\n  config: *all\n",
    "merged-elsewhere": f"- id: llm-deepseek\n{ANCHORED}{OTHER}    <<: *all\n",
    "aliased-model": f"{OTHER}    model: &m {{id: a}}\n{BUILT_IN}    baseURL: {URL}\n    models:\n    - *m\n",
    "final-alias": f"{BUILT_IN}    baseURL: {URL}\n{OTHER}    list:\n    - &a a\n    - b\n    - *a\n",
    **{
        name: f"{BUILT_IN}    baseURL: {source}\n    thinking: enabled\n{OTHER}    keep: me\n"
        for name, source in {
            "folded": f">-  # shared\n      {URL}",
            "literal": f"|\n      {URL}\n",
            "kept-newlines": f"|+\n      {URL}\n\n",
            "next-line": f"\n      {URL}",
            "escaped-newline": '"https://llm.example\\\n      /anthropic"',
            "tagged": f"!!str {URL}",
            "tag-and-anchor": f"!!str &url >-\n      {URL}",
        }.items()
    },
}

pytestmark = [pytest.mark.parametrize("form", PATCHES), pytest.mark.parametrize("newline", ["\n", "\r\n"])]


def test_only_the_base_url_changes(dsh_setup, form, newline):
    dsh_setup.write_patch(PATCHES[form].replace("\n", newline))
    expected = dsh_setup.get_row("other")
    dsh_setup.connect()
    assert dsh_setup.get_row()["baseURL"] == f"{dsh_setup.base_url}/r/dsh"
    assert dsh_setup.get_row("other") == expected
    assert dsh_setup.get_patch_path().read_text().count("# shared") == PATCHES[form].count("# shared")


def test_disconnect_restores_the_text_after_an_edit(dsh_setup, form, newline):
    text, comment = PATCHES[form].replace("\n", newline), f"# edited{newline}"
    dsh_setup.write_patch(text)
    dsh_setup.connect()
    dsh_setup.write_patch(comment + dsh_setup.get_patch_path().read_bytes().decode())
    dsh_setup.disconnect()
    assert dsh_setup.get_patch_path().read_bytes().decode() == comment + text
