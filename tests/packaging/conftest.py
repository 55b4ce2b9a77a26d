import subprocess

import pytest


@pytest.fixture(scope="session")
def uv():
    return lambda *arguments: subprocess.run(["uv", "--quiet", *arguments], check=True)
