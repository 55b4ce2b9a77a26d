"""The HTTP server: access control, URL parsing, body I/O and the request handlers."""
