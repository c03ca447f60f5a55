"""The config's schema, loader and presets."""
