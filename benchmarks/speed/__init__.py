"""Measures the overhead of Gearbox and other proxies on loopback: `python -m benchmarks.speed --help`."""
