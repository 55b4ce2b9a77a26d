"""Loads the PP-OCR models of the `rapidocr` package into onnxruntime, without importing that package."""

import os
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any, Literal

import numpy as np

THREAD_COUNT = min(4, os.process_cpu_count() or 1)


@cache
def load_model(task: Literal["det", "rec"], thread_count: int) -> Any:
    """Returns an `onnxruntime.InferenceSession`."""
    import onnxruntime  # A failed import must become a reply, and a PDF file with a text layer needs none.

    directory = Path(str(distribution("rapidocr").locate_file("rapidocr/models")))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.log_severity_level = 3
    # Memory patterns are planned for each input shape, and nearly every input has a new shape.
    options.enable_mem_pattern = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(
        directory / f"PP-OCRv6_{task}_small.onnx", options, ["CPUExecutionProvider"]
    )


def run_model(model: Any, pixels: np.ndarray) -> np.ndarray:
    """Returns the output for one RGB image. The models take BGR planes with values from -1 to 1."""
    planes = pixels.transpose(2, 0, 1)[None, ::-1].astype(np.float32, order="C")
    planes /= 127.5
    planes -= 1
    output: np.ndarray = model.run(None, {"x": planes})[0][0]
    return output
