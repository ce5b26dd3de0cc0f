"""Noting each SQL statement of a process in the file `statements`. As a script, this is the command, traced."""

import os

from activegraph_cli.db.database import Database

_connect = Database.__init__


def _tracing(database, *args, **options):
    _connect(database, *args, **options)

    def see(sql):
        commits = sql == "COMMIT" or (sql.startswith("INSERT") and not database.connection.in_transaction)
        note(f"{os.path.basename(database.path)} {'commits' if commits else sql.split()[0]}")

    database.connection.set_trace_callback(see)


def note(line):
    with open("statements", "a") as file:
        print(line, file=file)


def trace():
    Database.__init__ = _tracing


if __name__ == "__main__":
    from activegraph_cli.doors.cli.main import main

    trace()
    main()
