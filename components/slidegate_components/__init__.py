"""Kubeflow components, each a few lines around one step."""
