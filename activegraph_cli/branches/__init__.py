"""Moving changes between runs: promoting a fork's changes, and rolling a promotion back."""
