"""Metrics, confidence bounds and the gate."""
