"""Finding out whether a pooler gives a connection's session on the server to other clients too."""

from __future__ import annotations

import select
from contextlib import closing, suppress
from typing import Any

import psycopg

_BACKEND = "SELECT pg_backend_pid()"
_ROUNDS = 3
# A full pool in session mode keeps a second client waiting.
_PATIENCE_S = 0.3


def shares_its_session(connection: psycopg.Connection[Any], options: dict[str, Any]) -> bool:
    """It changes nothing on the server. A session is shared if it moves, or if a second client is given it."""

    def backend() -> int:
        return int(connection.execute(_BACKEND, prepare=False).fetchall()[0][0])

    # A pooler tells each client a process id of its own making.
    if (first := backend()) == connection.info.backend_pid:
        return False
    if backend() != first:
        return True
    with suppress(psycopg.OperationalError), closing(psycopg.connect(**options)) as second:
        for _ in range(_ROUNDS):
            second.pgconn.send_query(f"BEGIN; {_BACKEND}".encode())
            if not select.select([second.fileno()], [], [], _PATIENCE_S)[0]:
                break
            answers = list(iter(second.pgconn.get_result, None))
            if not answers[-1].ntuples:  # in statement mode, a transaction is refused
                return any(b"transaction blocks" in answer.error_message for answer in answers)
            is_shared = int(answers[-1].get_value(0, 0) or 0) == first or backend() != first
            second.pgconn.exec_(b"ROLLBACK")
            if is_shared:
                return True
    return backend() != first
