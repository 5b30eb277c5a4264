"""Training the tissue classifier, which learns from pictures and not from bags."""
