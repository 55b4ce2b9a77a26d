"""`gearbox doctor`, `gearbox explain`, and the client of the management API."""
