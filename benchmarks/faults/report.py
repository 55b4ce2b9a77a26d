"""Collects a run's event counts and check results."""

from collections import Counter

CHECKS = {
    "hang": "every request ends",
    "session": "no reply or edit in the wrong session",
    "truncation": "no truncated response reported as complete",
    "setting": "no acknowledged setting lost",
    "prefix": "no prefix broken by Gearbox",
    "failure": "no error caused by Gearbox",
    "memory": "flat memory",
    "descriptors": "flat descriptors",
}


class FaultReport:
    def __init__(self):
        self.counts = Counter()
        self.measurements = {}
        self.failures = {}

    def record_check(self, name, has_passed, detail):
        self.counts[f"checked {name}"] += 1
        if not has_passed:
            self.failures.setdefault(name, []).append(detail)

    def format_lines(self):
        for name, count in sorted(self.counts.items()):
            if not name.startswith("checked"):
                yield f"{count:8,}  {name}"
        for name, description in CHECKS.items():
            failures, check_count = self.failures.get(name), self.counts[f"checked {name}"]
            if failures:
                yield f"FAILED  {description}: {len(failures):,} of {check_count:,}, first {failures[0]}"
            else:
                yield f"    ok  {description} ({self.measurements.get(name) or f'{check_count:,} checks'})"
