"""SQLite plumbing that every layer shares: the driver, connections, locks and the folder's file names."""
