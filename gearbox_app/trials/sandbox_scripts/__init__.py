"""Scripts that run inside the sandbox, where Gearbox itself cannot be imported."""
