"""Reads each sample with both engines, in alternating order, and prints time ratios and error rates."""

import argparse
import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable

from benchmarks.ocr.samples import render_samples
from benchmarks.ocr.scoring import collapse_whitespace, count_errors
from policies.vision.layout import TextBox, arrange_boxes
from policies.vision.ocr_worker import extract_text

REPORTED_SEED = 2
"""Gearbox's parameters were tuned on seed 1."""

Engine = Callable[[bytes], list[str]]
"""Returns the text of an image in one or more reading orders, of which the best is scored."""


def load_stock_engine() -> Engine:
    from rapidocr import RapidOCR

    engine = RapidOCR(params={"Global.log_level": "error"})

    def read_text(file: bytes) -> list[str]:
        result = engine(file)
        texts, polygons = getattr(result, "txts", None), getattr(result, "boxes", None)
        if texts is None or polygons is None:
            return [""]
        boxes = [
            TextBox(text, *corners.min(axis=0).tolist(), *corners.max(axis=0).tolist())
            for text, corners in zip(texts, polygons, strict=True)
        ]
        return [" ".join(texts), arrange_boxes(boxes)]

    return read_text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=REPORTED_SEED)
    parser.add_argument("--images", type=int, default=2, help="the number of images of each kind")
    arguments = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    engines: dict[str, Engine] = {"gearbox": lambda file: [extract_text(file)], "stock": load_stock_engine()}
    samples = render_samples(arguments.seed, arguments.images)
    for read_text in engines.values():
        read_text(samples[0].file)  # Loading the models is not measured.

    totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for index, sample in enumerate(samples):
        totals[sample.kind]["characters"] += len(collapse_whitespace(sample.text))
        for name in sorted(engines, reverse=bool(index % 2)):
            time.sleep(0.1)  # Stock's threads spin after a call, which must not count toward the next.
            wall_start, cpu_start = time.perf_counter_ns(), time.process_time_ns()
            texts = engines[name](sample.file)
            totals[sample.kind][f"{name} wall"] += time.perf_counter_ns() - wall_start
            totals[sample.kind][f"{name} cpu"] += time.process_time_ns() - cpu_start
            totals[sample.kind][f"{name} errors"] += min(count_errors(sample.text, text) for text in texts)
    totals["all"] = sum(totals.values(), Counter[str]())

    print(f"Seed {arguments.seed}, {len(samples)} images, {os.process_cpu_count()} cores\n")
    print("| Kind | Characters | Time ratio | CPU ratio | Gearbox's error rate | Stock's error rate |")
    print("|---|---|---|---|---|---|")
    for kind, total in totals.items():
        ratios = [f"{total[f'gearbox {clock}'] / total[f'stock {clock}']:.2f}" for clock in ("wall", "cpu")]
        error_rates = [f"{total[f'{name} errors'] / total['characters']:.2%}" for name in engines]
        print("|", " | ".join([kind, str(total["characters"]), *ratios, *error_rates]), "|")
    seconds = (f"{name} {totals['all'][f'{name} wall'] / len(samples) / 1e9:.2f} s" for name in engines)
    print("\nMean time for one image:", ", ".join(seconds))


if __name__ == "__main__":
    main()
