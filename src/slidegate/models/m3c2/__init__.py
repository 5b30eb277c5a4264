"""M3C2: joint prediction of molecular markers, histology and diagnosis."""
