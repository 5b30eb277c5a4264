"""Models over bags of tile features."""
