"""What `predict` needs around a registered model: finding slides and writing results."""
