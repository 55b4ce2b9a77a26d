import asyncio
from collections import Counter

import pytest

from gearbox_app.trials import TrialError
from gearbox_app.trials.sandbox import Sandbox
from gearbox_app.trials.task import BUILT_IN_TASKS_DIRECTORY, load_tasks, shuffle_tasks, write_files
from gearbox_app.trials.verifier import verify_workspace
from tests.trials.samples import TASK_TEMPLATE

pytestmark = pytest.mark.sandbox

TASKS = load_tasks(BUILT_IN_TASKS_DIRECTORY)


@pytest.mark.parametrize("task", TASKS, ids=lambda task: task.name)
async def test_built_in_task_fails_initially_and_passes_with_solution(task, tmp_path):
    write_files(task.files, tmp_path / "given")
    write_files(task.files | task.solution, tmp_path / "solved")
    results = await asyncio.gather(
        *(verify_workspace(Sandbox(), task, tmp_path / name) for name in ("given", "solved"))
    )
    assert results == [False, True]


def test_built_in_tasks_cover_every_kind_and_language():
    kinds = Counter((task.kind, task.language) for task in TASKS)
    assert len(TASKS) >= 40
    assert set(kinds) == {
        (kind, language) for kind in ("bugfix", "feature", "refactor", "data") for language in ("en", "zh")
    }
    assert all(len(task.files | task.solution) > 1 for task in TASKS)


def test_task_file_with_bom_and_crlf_loads_identically(tmp_path):
    text = (BUILT_IN_TASKS_DIRECTORY / f"{TASKS[0].name}.toml").read_text(encoding="utf-8")
    (tmp_path / f"{TASKS[0].name}.TOML").write_text(f"\n\n{text}", encoding="utf-8-sig", newline="\r\n")
    assert load_tasks(tmp_path) == TASKS[:1]


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("prompt = ", "Invalid value"),
        ('prompt = "x"', "missing required field `verifier`"),
        ('prompt = "x"\nverifier = " "', "verifier"),
        ('prompt = "x"\nverifier = "assert ("', "not valid Python"),
        ('promt = "x"' + TASK_TEMPLATE, "unknown field `promt`"),
        (TASK_TEMPLATE + '"../up.py" = ""', "not inside the workspace"),
        (TASK_TEMPLATE + '"/up.py" = ""', "not inside the workspace"),
        (TASK_TEMPLATE + '"answer.py/a" = ""', "both a file and a directory"),
    ],
)
def test_invalid_task_error_names_file_and_cause(tmp_path, text, expected_error):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(TrialError, match=rf"bad\.toml: .*{expected_error}"):
        load_tasks(tmp_path)


def test_directory_without_tasks_is_rejected(tmp_path):
    with pytest.raises(TrialError, match="contains no tasks"):
        load_tasks(tmp_path / "missing")


def test_shuffle_depends_on_seed_and_is_stable_when_task_is_added():
    assert shuffle_tasks(TASKS, 1) != shuffle_tasks(TASKS, 2)
    assert shuffle_tasks(TASKS[1:], 1) == [task for task in shuffle_tasks(TASKS[::-1], 1) if task != TASKS[0]]
