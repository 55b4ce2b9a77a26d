"""One adapter for each protocol, and translation between any two."""
