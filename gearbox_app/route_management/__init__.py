"""Adds, tests and removes routes, for both the management API and `gearbox route`."""
