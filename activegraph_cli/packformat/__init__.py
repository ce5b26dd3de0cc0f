"""The format of packs: their files, what `pack.toml` declares, and where they come from."""
