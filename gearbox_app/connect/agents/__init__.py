"""One description of each coding agent other than DSH, for `run` and for `connect`."""
