"""Runs as text files: export, import, and checking today's code against one."""
