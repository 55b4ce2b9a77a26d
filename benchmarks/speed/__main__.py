import argparse
import os
import tempfile
from pathlib import Path

from benchmarks.speed import comparisons, interfaces, large_store, latency, load, remote_provider, report
from benchmarks.speed.harness import Harness

BENCHMARKS = {
    "steps": latency.measure_steps,
    "peers": comparisons.measure_peers,
    "features": comparisons.measure_routing_features,
    "first_sight": latency.measure_uncached_requests,
    "not_streamed": latency.measure_unstreamed_requests,
    "translation": latency.measure_translation,
    "images": latency.measure_images,
    "planned": latency.measure_planned_steps,
    "floor": latency.measure_relay_overhead,
    "shapes": latency.measure_body_variants,
    "after_a_pause": remote_provider.measure_step_after_pause,
    "cpu": load.measure_cpu,
    "throughput": load.measure_throughput,
    "start": load.measure_startup,
    "memory": load.measure_memory,
    "fairness": load.measure_fairness,
    "interfaces": interfaces.measure_interfaces,
    "large_store": large_store.measure_large_store,
    "intent": interfaces.measure_intent_classifier,
}

parser = argparse.ArgumentParser(prog="python -m benchmarks.speed")
parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=BENCHMARKS)
parser.add_argument("--rounds", type=int, default=3, help="conversations for each measurement")
parser.add_argument("--litellm", type=Path, help="the litellm command")
parser.add_argument("--portkey", type=Path, help="the directory in which npm installed Portkey's gateway")
parser.add_argument("--switchyard", type=Path, help="the python command of an environment with Switchyard")
parser.add_argument("--release", type=Path, help="a checkout of an earlier version of Gearbox")
parser.add_argument("--chart", type=Path, help="an SVG file to write")
options = parser.parse_args()

# If this variable is set, every timed start would compile its imports from source.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

with tempfile.TemporaryDirectory() as directory, Harness(Path(directory)) as harness:
    harness.start_proxies(options.litellm, options.portkey, options.switchyard, options.release)
    print(report.HEADER)
    rows = []
    for name in options.only:
        for row in BENCHMARKS[name](harness, options.rounds):
            print(row, flush=True)
            rows.append(row)
if options.chart:
    options.chart.write_text(report.render_chart(rows), encoding="utf-8")
