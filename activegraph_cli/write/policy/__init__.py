"""What the write gate does on a run that has rules: schemas, policies, gates, and patches that wait for approval."""
