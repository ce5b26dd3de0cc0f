"""Looking after a store's files."""
