"""Encoders, and the bags of tile features that they make."""
