"""`exec`, and what a person does to a run that has stopped."""
