"""Snapshots: the files of a folder, as they were at each turn of a tool loop."""
