"""Finding out what happened in a run: its state, its calls, how they differ from another's, and its spans."""
