import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gearbox_app.trials.improve.proposer import MAX_CHARACTERS, MAX_WORDS, parse_instruction


@pytest.mark.parametrize(
    ("answer", "instruction"),
    [
        ("Be brief.", "Be brief."),
        ("I will use <instruction> tags.\n<Instruction>\nBe brief.\n</Instruction> Thanks.", "Be brief."),
        ("<instruction>Draft</instruction> Better: <instruction>Final</instruction>", "Final"),
        ("<instruction>Never skip", None),
        ("<instruction> </instruction>", None),
        ("", None),
        ("a " * (MAX_WORDS + 1), None),
        ("短" * (MAX_CHARACTERS + 1), None),
    ],
)
def test_parse_instruction_extracts_or_rejects_text(answer, instruction):
    assert parse_instruction(answer) == instruction


@settings(derandomize=True, database=None)
@given(st.text(), st.text(st.characters(exclude_characters="<"), max_size=200), st.text(max_size=12))
def test_parse_instruction_ignores_text_around_tags(before, text, after):
    assert parse_instruction(f"{before}<instruction>{text}</instruction>{after}") == (text.strip() or None)
