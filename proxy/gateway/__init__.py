"""Runs a request: routing, retries, pinned edits, upstream calls, internal tools and accounting."""
