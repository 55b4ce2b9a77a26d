"""The YAML configuration: file locations, options, validation and reloading."""
