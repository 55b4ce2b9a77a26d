"""One adapter for each client."""
