"""The graph that a run's events describe. All of it is derived, and can be thrown away."""
