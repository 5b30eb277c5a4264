"""From tables and slide files to audited labels and splits, under a data version."""
