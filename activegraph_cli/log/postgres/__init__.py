"""The back end on PostgreSQL, which several hosts share."""
