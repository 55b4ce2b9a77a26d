"""Protocol-neutral data types. This package does no I/O."""
