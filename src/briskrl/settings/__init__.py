"""From presets, config files and flags to one checked set of settings."""
