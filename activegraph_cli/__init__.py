"""An agent's history as one append-only log, with a graph and behaviours derived from it.

`Store`, `step`, `step_id`, a pack's `Context` and the errors are the whole public API. Every module below this one is
private.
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

__version__ = "0.5.0"
__all__ = [
    "BusyError",
    "Context",
    "DivergedError",
    "Error",
    "HeldError",
    "InvalidError",
    "NotFoundError",
    "SchemaError",
    "StorageError",
    "Store",
    "UnauthorizedError",
    "step",
    "step_id",
]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.doors.pack.context import Context
    from activegraph_cli.doors.python import Store
    from activegraph_cli.doors.step import step, step_id
else:

    def __getattr__(name: str) -> object:
        """These are loaded on first use, since every command imports this module."""
        if (
            module := {"Store": "python", "Context": "pack.context", "step": "step", "step_id": "step"}.get(name)
        ) is None:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(__import__(f"{__name__}.doors.{module}", fromlist=[name]), name)
