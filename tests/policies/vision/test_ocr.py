import asyncio
import contextlib
import os
import subprocess
import sys

import psutil
import pytest

from policies.vision import ocr as ocr_module
from policies.vision.ocr import MAX_FILE_BYTES, ExtractionError, OcrClient
from tests.support.images import make_screenshot


def find_child_workers(parent_pid=None):
    workers = []
    for child in psutil.Process(parent_pid).children():
        with contextlib.suppress(psutil.NoSuchProcess):
            if "policies.vision.ocr_worker" in child.cmdline():
                workers.append(child)
    return workers


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def wait_for_result(condition):
    async with asyncio.timeout(60):
        while not (result := condition()):
            await asyncio.sleep(0.01)
    return result


async def send_invalid_image(ocr):
    """Makes one round trip to the worker without loading the OCR engine."""
    with pytest.raises(ExtractionError, match="corrupt"):
        await ocr.read_text(b"not an image")


@pytest.fixture
def list_workers():
    """Returns a function that lists this test's workers, without any left by an earlier test."""
    earlier_workers = find_child_workers()
    return lambda: [worker for worker in find_child_workers() if worker not in earlier_workers]


@pytest.fixture
async def ocr():
    ocr_client = OcrClient()
    yield ocr_client
    await ocr_client.close()


@pytest.mark.ocr
async def test_reads_are_served_in_order_despite_cancellations(ocr, list_workers):
    results = []

    async def read_screenshot(text):
        results.append((text, await ocr.read_text(make_screenshot(text))))

    tasks = [
        asyncio.create_task(read_screenshot(text)) for text in ("apple", "banana", "cherry", "grape", "melon")
    ]
    [worker] = await wait_for_result(list_workers)
    tasks[0].cancel()
    tasks[2].cancel()
    await asyncio.wait(tasks)
    assert results == [("banana", "banana"), ("grape", "grape"), ("melon", "melon")]
    assert list_workers() == [worker]


@pytest.mark.ocr
async def test_dead_worker_is_reported_and_replaced(ocr, list_workers):
    task = asyncio.create_task(ocr.read_text(make_screenshot("lost")))
    [worker] = await wait_for_result(list_workers)
    worker.kill()
    with pytest.raises(ExtractionError, match="worker died"):
        await task
    assert ocr.last_error == "the OCR worker died"
    assert await ocr.read_text(make_screenshot("found")) == "found"
    assert ocr.last_error is None


async def test_worker_is_stopped_after_timeout(ocr, list_workers, monkeypatch):
    await send_invalid_image(ocr)
    [worker] = list_workers()
    worker.suspend()
    monkeypatch.setattr(ocr_module, "TIMEOUT_SECONDS", 0.05)
    with pytest.raises(ExtractionError, match="timed out"):
        await ocr.read_text(bytes(1_000_000))
    assert "timed out" in ocr.last_error
    assert has_exited(worker)


async def test_engine_import_error_is_reported(ocr, monkeypatch, tmp_path):
    (tmp_path / "onnxruntime.py").write_text("raise ImportError('no onnxruntime')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with pytest.raises(ExtractionError):
        await ocr.read_text(make_screenshot("text"))
    assert ocr.last_error == "OCR failed (ImportError: no onnxruntime)"


async def test_oversized_file_is_rejected_without_starting_worker(ocr, list_workers):
    with pytest.raises(ExtractionError, match="larger than 48 MiB"):
        await ocr.read_text(bytes(MAX_FILE_BYTES + 1))
    assert not list_workers()


async def test_worker_has_low_priority_and_no_api_keys(ocr, list_workers, monkeypatch):
    monkeypatch.setenv("ANY_NAME", "sk-secret")
    await send_invalid_image(ocr)
    [worker] = list_workers()
    assert "sk-secret" not in worker.environ().values()
    assert worker.environ()["ORT_DISABLE_TELEMETRY"] == "1"
    assert worker.nice() > psutil.Process().nice()
    assert ocr.last_error is None


async def test_idle_worker_is_stopped_and_restarted_on_demand(list_workers):
    ocr = OcrClient(idle_timeout_seconds=0.01)
    for _ in range(2):
        await send_invalid_image(ocr)
        await wait_for_result(lambda: not list_workers())
    await ocr.close()
    assert ocr.last_error is None


async def test_close_fails_pending_reads_and_stops_worker(ocr, list_workers):
    tasks = [asyncio.create_task(ocr.read_text(make_screenshot("text"))) for _ in range(2)]
    await wait_for_result(list_workers)
    await ocr.close()
    results = await asyncio.gather(*tasks, return_exceptions=True)
    assert [type(result) for result in results] == [ExtractionError, ExtractionError]
    assert not list_workers()


async def test_worker_exits_when_parent_is_killed():
    script = (
        "import asyncio; from policies.vision.ocr import OcrClient\n"
        "async def main():\n"
        "    ocr = OcrClient()\n"
        "    await asyncio.gather(ocr.read_text(b''), asyncio.sleep(60), return_exceptions=True)\n"
        "asyncio.run(main())"
    )
    with subprocess.Popen([sys.executable, "-c", script]) as parent:
        try:
            [worker] = await wait_for_result(lambda: find_child_workers(parent.pid))
        finally:
            parent.kill()
    assert await wait_for_result(lambda: has_exited(worker))
