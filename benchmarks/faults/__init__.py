"""A seeded run that injects provider faults, client disconnects, config edits and process kills."""
