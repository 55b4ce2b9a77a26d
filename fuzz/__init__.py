"""Fuzz targets for Gearbox's parsers. Each takes a `FuzzInput` and raises if an invariant fails."""
