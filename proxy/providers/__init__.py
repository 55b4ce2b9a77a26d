"""The provider catalogue, upstreams, credentials, error classification and the HTTP transport."""
