"""Reads a nonce and then a verifier from stdin, and writes the nonce to stdout only if the verifier passes.

An exit code is insufficient: code under test that calls `sys.exit(0)` on import would skip every check.
"""

import os
import sys
import sysconfig
import traceback
from pathlib import Path
from types import CodeType, ModuleType

SCRIPT_NAME = "verify.py"
VERIFIER_FILENAME = "<verifier>"
"""The file name of the compiled verifier. Unlike `SCRIPT_NAME`, it matches no file in the workspace."""
STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep


def main() -> None:
    # The nonce and the source are not bound to variables, because code under test could read them from this
    # frame.
    stdin = sys.stdin.buffer
    report_result(
        os.dup(1), stdin.readline(), run_verifier(compile(stdin.read().decode(), VERIFIER_FILENAME, "exec"))
    )


def report_result(output_fd: int, nonce: bytes, passed: bool) -> None:
    if passed:
        os.write(output_fd, nonce)


def run_verifier(verifier: CodeType) -> bool:
    workspace = str(Path.cwd())
    null_fd = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null_fd, 1)
    os.dup2(null_fd, 2)
    os.environ["PYTHONPATH"] = workspace
    sys.path.insert(0, workspace)
    sys.argv = [SCRIPT_NAME]
    module = sys.modules["__main__"] = ModuleType("__main__")
    module.__file__ = f"{workspace}/{SCRIPT_NAME}"
    try:
        exec(verifier, vars(module))
    except SystemExit as system_exit:
        _, *frames = traceback.extract_tb(system_exit.__traceback__)
        return system_exit.code in (0, None) and all(is_exit_allowed(frame.filename) for frame in frames)
    return True


def is_exit_allowed(filename: str) -> bool:
    """Returns whether code in `filename` may call `sys.exit`.

    The verifier may, and so may the standard library on its behalf, as `unittest.main` does.
    """
    is_standard = filename.startswith((STANDARD_LIBRARY, "<frozen ")) and "-packages/" not in filename
    return filename == VERIFIER_FILENAME or is_standard


if __name__ == "__main__":
    main()
