"""Training every variant, choosing the candidate, and comparing them."""
