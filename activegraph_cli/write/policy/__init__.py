"""Judging a write to a run that has rules: schemas, policies, gates, and patches that wait for approval."""
