"""Packs: their files, what `pack.toml` declares, and which of them a run has loaded."""
