"""A synthetic cohort, for trying the product without data."""
