"""`check`: making a recorded run again with today's code, and comparing the two."""
