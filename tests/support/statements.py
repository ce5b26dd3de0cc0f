"""Noting each SQL statement of a process in the file `statements`. As a script, this is the command, traced."""

import os

from activegraph_cli.db.database import Database

_connect = Database.__init__


def _tracing(database, *args, **options):
    _connect(database, *args, **options)
    database.connection.set_trace_callback(lambda sql: note(f"{os.path.basename(database.path)} {sql.split()[0]}"))


def note(line):
    with open("statements", "a") as file:
        print(line, file=file)


def trace():
    Database.__init__ = _tracing


if __name__ == "__main__":
    from activegraph_cli.doors.cli.main import main

    trace()
    main()
