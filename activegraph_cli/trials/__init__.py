"""Trying a change on forks, and promoting it only on evidence."""
