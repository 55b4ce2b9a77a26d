"""Runs the fault injection test, and exits with status 1 if any check fails."""

import argparse
import asyncio
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.faults.runner import FaultRunner

parser = argparse.ArgumentParser(prog="python -m benchmarks.faults", description=__doc__)
for name, default in {"requests": 20_000, "conversations": 50, "kills": 20, "seed": 1}.items():
    parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
options = parser.parse_args()
if options.requests < max(100, 4 * options.kills) or options.conversations < 1 or options.kills < 0:
    parser.error("--conversations must be >= 1, --kills >= 0, and --requests >= 100 and >= 4 * --kills")

with TemporaryDirectory(prefix="gearbox-faults-") as directory:
    report = asyncio.run(FaultRunner(Path(directory), **vars(options)).run_conversations())
print(*report.format_lines(), sep="\n")
sys.exit(bool(report.failures))
