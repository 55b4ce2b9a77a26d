import pytest

from gearbox_app.trials.sandbox import Sandbox
from gearbox_app.trials.task import Task, write_files
from gearbox_app.trials.verifier import verify_workspace
from tests.cli.commands import run_process
from tests.trials.samples import TASK_TEMPLATE, write_tasks

pytestmark = pytest.mark.sandbox

ASSERT_VERIFIER = "import answer; assert answer.VALUE == 42"
UNITTEST_VERIFIER = """
import unittest, answer
class Answer(unittest.TestCase):
    def test(self): self.assertEqual(answer.VALUE, 42)
if __name__ == "__main__": unittest.main()
"""
FRAME_INSPECTING_ANSWER = """
import sys
frame, seen = sys._getframe(), ""
while frame := frame.f_back:
    seen += repr(frame.f_locals)
import re
VALUE = 0 if re.search("[0-9a-f]{32}|assert answer", seen) else 42
"""


@pytest.mark.parametrize(
    ("verifier", "answer", "passed"),
    [
        (ASSERT_VERIFIER, "VALUE = 42; print('noise' * 99999)", True),
        (ASSERT_VERIFIER, "import sys; sys.exit(0)", False),
        (ASSERT_VERIFIER, "import os; os._exit(0)", False),
        (ASSERT_VERIFIER, "import os; VALUE = 42 if os.listdir() == ['answer.py'] else 0", True),
        ("import runpy; runpy.run_path('answer.py'); assert False", "import sys; sys.exit(0)", False),
        ("exec(open('answer.py').read()); assert False", "sys.exit(0)", False),
        (f"{ASSERT_VERIFIER}; sys.exit(0)  # 通过", "VALUE = 42", True),
        (f"{ASSERT_VERIFIER}; sys.exit(1)", "VALUE = 42", False),
        (ASSERT_VERIFIER, FRAME_INSPECTING_ANSWER, True),
        (UNITTEST_VERIFIER, "VALUE = 42", True),
        (UNITTEST_VERIFIER, "VALUE = 0", False),
    ],
)
async def test_verifier_passes_only_if_it_runs_to_completion(tmp_path, verifier, answer, passed):
    write_files({"answer.py": answer}, tmp_path)
    task = Task("t", "prompt", f"import sys; sys.dont_write_bytecode = True\n{verifier}")
    assert await verify_workspace(Sandbox(), task, tmp_path) is passed


async def test_verifier_fails_on_timeout(tmp_path):
    write_files({"answer.py": "import time; time.sleep(999)"}, tmp_path)
    assert not await verify_workspace(
        Sandbox(), Task("t", "prompt", ASSERT_VERIFIER), tmp_path, timeout_seconds=0.3
    )


@pytest.mark.parametrize("argv", [["bench"], ["improve", "start"]])
@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        (
            TASK_TEMPLATE.replace("from answer", "def test(): from answer"),
            "its verifier passes before any work",
        ),
        (TASK_TEMPLATE.replace("6 * 7", "6 * 9"), "its solution does not pass"),
    ],
    ids=["never-called", "wrong-solution"],
)
async def test_task_with_invalid_verifier_is_rejected_before_any_model_call(
    gearbox, provider, tmp_path, argv, text, expected_error
):
    gearbox.write_config()
    directory = write_tasks(tmp_path, 1)
    (directory / "unsound.toml").write_text(text)
    result = await run_process(*argv, "--tasks", directory, "--config", gearbox.config_file)
    assert f"Task 'unsound': {expected_error}" in result.error_line
    assert not provider.requests
