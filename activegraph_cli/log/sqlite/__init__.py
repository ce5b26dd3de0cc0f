"""The SQLite back end: a catalog and segment files in one folder, in the Bash port's format, version 3."""
