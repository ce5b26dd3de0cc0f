"""A run as one text file, and the files of other tools that are read or written as runs."""
