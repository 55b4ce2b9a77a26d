import pytest

from proxy.clients.registry import classify_text


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ('The working directory "a" is unavailable. The working directory is now "b".', "notice"),
        ('The working directory "build" is missing, fix the crash', None),
        ("background job bash-1f2e (bash: sleep 9) finished", "notice"),
        ("background job email-sender crashes", None),
        ("Cordis update plugin/1 (run) completed successfully.", "notice"),
        ("Cordis update crashes on start", None),
        ("Current runtime context. A snapshot.", "notice"),
        ("Current runtime context.\n\nYou are a delegated subagent", "delegation"),
    ],
)
def test_injected_text_is_distinguished_from_similar_user_text(text, kind):
    assert classify_text(text) == kind
