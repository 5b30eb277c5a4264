"""From slides to bags of features."""
