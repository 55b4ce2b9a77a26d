"""DeepSeek Harness (DSH)."""
