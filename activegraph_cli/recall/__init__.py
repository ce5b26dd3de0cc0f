"""Recall: the events of a run that bear on a query, found through an index that is derived from the log."""
