"""From users' tables and slide folders to audited labels, a manifest and splits."""
