"""The write path above the append: every door's events pass a run's rules here."""
