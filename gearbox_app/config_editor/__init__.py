"""Format-preserving edits to YAML files."""
