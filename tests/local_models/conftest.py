"""Fixtures that run real models with `transformers serve`.

Install `transformers[serving]`, `torch`, `pillow` and `num2words` in a separate environment, then run
`GEARBOX_TEST_TRANSFORMERS=/path/to/transformers pytest tests/local_models`.
The first run downloads the two models.
"""

import os
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest

COMMAND_VARIABLE = "GEARBOX_TEST_TRANSFORMERS"
_SERVER_ENVIRONMENT = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_UPDATE_CHECK": "1",
    "OMP_NUM_THREADS": "1",
}


@pytest.fixture(scope="session")
def text_upstream(tmp_path_factory):
    with _serve_model("HuggingFaceTB/SmolLM2-135M-Instruct", tmp_path_factory.mktemp("text")) as upstream:
        yield upstream


@pytest.fixture(scope="session")
def vision_upstream(tmp_path_factory):
    with _serve_model("HuggingFaceTB/SmolVLM-256M-Instruct", tmp_path_factory.mktemp("vision")) as upstream:
        yield upstream


@contextmanager
def _serve_model(model, log_directory):
    """Starts a server for `model` and yields the `upstream` options of a route to it."""
    if not (command := os.environ.get(COMMAND_VARIABLE)):
        pytest.skip(f"${COMMAND_VARIABLE} does not name the `transformers` command")
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        port = probe_socket.getsockname()[1]
    log_path = log_directory / "log.txt"
    arguments = [command, "serve", model, "--host", "127.0.0.1", "--port", str(port), "--device", "cpu"]
    with log_path.open("wb") as file:
        process = subprocess.Popen(arguments, stdout=file, stderr=file, env=os.environ | _SERVER_ENVIRONMENT)
    try:
        while b"Uvicorn running" not in log_path.read_bytes():
            assert process.poll() is None, log_path.read_text(encoding="utf-8")
            time.sleep(0.2)
        yield {"provider": None, "url": f"http://127.0.0.1:{port}/v1", "protocols": ["chat"], "model": model}
    finally:
        process.kill()
        process.wait()
