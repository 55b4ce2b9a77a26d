import subprocess
import sys
from pathlib import Path

import pytest

SANDBOX_TEST = "import pytest\n@pytest.mark.sandbox\ndef test_nothing(): pass\n"


@pytest.mark.parametrize(("options", "outcome"), [([], "1 skipped"), (["--require-programs"], "1 error")])
def test_missing_program_skips_unless_required(tmp_path, options, outcome):
    (tmp_path / "test_sandboxed.py").write_text(SANDBOX_TEST)
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-rs", "-p", "tests.support.programs", *options],
        cwd=tmp_path,
        env={"PATH": str(tmp_path), "PYTHONPATH": str(Path(__file__).parents[1])},
        capture_output=True,
        text=True,
    )
    assert outcome in result.stdout
    assert "`bwrap` is not on PATH" in result.stdout
