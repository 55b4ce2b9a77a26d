"""Connects DeepSeek Harness (DSH) to Gearbox, and disconnects it."""
