"""Slide readers, tissue masks and tile grids."""
