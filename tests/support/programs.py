"""Plugin that skips a test whose system program is missing, or fails it with `--require-programs`."""

import shutil
import subprocess
from functools import cache

import pytest

PROGRAM_BY_MARKER = {"sandbox": "bwrap", "browser": "chromium", "uv": "uv", "git": "git"}
PROGRAM_BY_MARKER |= {program: program for program in ("claude", "codex", "opencode", "pi", "qwen", "tmux")}
# bubblewrap can be installed where the kernel forbids the namespaces that it needs.
PROBE_ARGUMENTS = {"bwrap": ["--unshare-all", "--unshare-user", "--ro-bind", "/", "/", "true"]}


def pytest_addoption(parser):
    parser.addoption(
        "--require-programs",
        action="store_true",
        help="Fail a test whose system program is missing, instead of skipping it",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    for marker, program in PROGRAM_BY_MARKER.items():
        if item.get_closest_marker(marker) and (reason := get_unavailable_reason(program)):
            (pytest.fail if item.config.getoption("--require-programs") else pytest.skip)(reason)


@cache
def get_unavailable_reason(program):
    if not shutil.which(program):
        return f"`{program}` is not on PATH"
    if program in PROBE_ARGUMENTS:
        probe = subprocess.run([program, *PROBE_ARGUMENTS[program]], capture_output=True, text=True)
        if probe.returncode:
            return f"`{program}` cannot run here: {probe.stderr.strip()}"
    return None
