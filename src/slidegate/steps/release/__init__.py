"""Judging the candidate, and moving the champion."""
