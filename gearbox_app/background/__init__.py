"""The background server, and the clients that `gearbox run` starts beside it."""
