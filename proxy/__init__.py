"""The mechanism: HTTP, protocols and storage. Policy lives in `policies`."""
