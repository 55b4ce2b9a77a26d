"""Finds the installed DSH and its version."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

_VERSION_TIMEOUT_SECONDS = 20


def find_program() -> str | None:
    """Returns `dsh` from PATH, else from the environment of this Python, which need not be activated."""
    return shutil.which("dsh") or shutil.which("dsh", path=Path(sys.executable).parent)


@cache
def read_version(program: str | None) -> str | None:
    """Returns a version such as `0.2.1-rc.2`, or None if `program` is None or reports none."""
    if program is None:
        return None
    # DSH's Python package does not run without DSH_HOME.
    with tempfile.TemporaryDirectory() as home:
        try:
            result = subprocess.run(
                [program, "--version"],
                env=os.environ | {"DSH_HOME": home},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_VERSION_TIMEOUT_SECONDS,
            )
        except OSError, subprocess.TimeoutExpired:
            return None
    match = re.search(rb"\d+\.\d+\.\d+[\w.-]*", result.stdout)
    return match[0].decode() if match else None
