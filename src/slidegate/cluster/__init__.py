"""Submitting a study to Kubeflow, and what a pod does around a step."""
