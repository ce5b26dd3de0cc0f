"""An agent's history as one append-only log, with a graph and behaviours derived from it.

`Store` and the errors that it raises are the whole public API. Every module below this one is private.
"""

from activegraph_cli.errors import (
    BusyError,
    DivergedError,
    Error,
    HeldError,
    InvalidError,
    NotFoundError,
    SchemaError,
    StorageError,
    UnauthorizedError,
)

__version__ = "0.3.0"
__all__ = [
    "BusyError",
    "DivergedError",
    "Error",
    "HeldError",
    "InvalidError",
    "NotFoundError",
    "SchemaError",
    "StorageError",
    "Store",
    "UnauthorizedError",
]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.doors.python import Store
else:

    def __getattr__(name: str) -> object:
        """`Store` is loaded on first use, since every command imports this module."""
        if name != "Store":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from activegraph_cli.doors.python import Store

        return Store
