"""The study file: its schema, presets and the paths of its folder."""
