"""Recognising the store's format, so that nothing is ever written into tables that have drifted."""

from __future__ import annotations

from activegraph_cli.errors import DamagedError, SchemaError
from activegraph_cli.hashing import sha3

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.db.database import Database

FORMAT_VERSION = 3
# The Bash port's rollover makes segments from its own DDL, and leaves `config` as it was.
BASH_PORT_SEGMENT = "5d0b7a2ba798698e2ed76f63c28ecb80c473aa93c2d620c27b96fd85fa683fa4"
USERS_SCHEMA = "FROM sqlite_schema WHERE sql IS NOT NULL AND substr(name, 1, 7) <> 'sqlite_'"


def fingerprint(database: Database) -> str:
    texts = [sql for (sql,) in database.rows(f"SELECT sql {USERS_SCHEMA} ORDER BY name")]
    return sha3("\n".join(texts).encode()).hex()


def format_version(database: Database) -> int:
    version: int = database.value("PRAGMA user_version")
    if version == 0 and not database.value("SELECT count(*) FROM sqlite_schema"):
        raise DamagedError(f"cannot open {database.path}: the file is empty")
    return version


def check_version(database: Database) -> None:
    version = format_version(database)
    if version != FORMAT_VERSION:
        advice = (
            "run `active-graph migrate`"
            if version < FORMAT_VERSION
            else "it is NEWER, or damaged, so migrate cannot help"
        )
        raise SchemaError(f"{database.path} has user_version={version}, and {FORMAT_VERSION} is needed: {advice}")


def mismatch(role: str, database: Database) -> SchemaError:
    return SchemaError(
        f"{role} schema fingerprint mismatch in {database.path}",
        hint="undo the change to its tables or indexes; if there was none, the store is damaged, so restore a backup",
    )
