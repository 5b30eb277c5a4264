"""Whole-slide pathology models, promoted only when they hold up on an external cohort."""
