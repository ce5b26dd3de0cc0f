"""`check --stdout`: comparing what a script prints with a file."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from activegraph_cli.check.divergence import Divergence
from activegraph_cli.errors import InvalidError
from activegraph_cli.jsontext import masks
from activegraph_cli.jsontext.decode import read_text
from activegraph_cli.redaction import in_text
from activegraph_cli.steps.align import Difference
from activegraph_cli.steps.identity import Identity

if TYPE_CHECKING:
    from activegraph_cli.session import Session

_MAX_CHARS = 16 << 20
# Each check makes a new run, whose id is in what `emit` prints.
_RUN_ID = r"\br\d{10}-[0-9a-f]{4}\b"


def expected_output(session: Session, name: str, may_be_missing: bool) -> str | None:
    if may_be_missing and not os.path.lexists(session.caller.absolute(name)):
        return None
    try:
        with session.reading(name) as read:
            return read_text(read, _MAX_CHARS)
    except InvalidError as error:
        raise error.at(f"--stdout {name}") from None


def printed_into(session: Session, path: str) -> str:
    with open(path, encoding="utf-8-sig", errors="replace", newline="") as file:
        text = file.read(_MAX_CHARS + 1)
    if len(text) > _MAX_CHARS:
        raise InvalidError(f"--stdout compares at most {_MAX_CHARS} characters, and the script printed more")
    return in_text(text, session.settings.secrets)


def difference(expected: str | None, printed: str, identity: Identity, seq: int) -> Divergence | None:
    """How the script's output differs from the file, if it does.

    Masks apply. The kind of line end, and line ends at the very end, do not count.
    """
    identity = Identity([*identity.masks, _RUN_ID], identity.folders)
    old, new = (identity.masked(text.replace("\r\n", "\n").rstrip("\n")) for text in (expected or "", printed))
    if old == new and expected is not None:
        return None
    found = Divergence(seq, "changed", "stdout")
    found.show(Difference("stdout", old, new, masks.that_would_settle(old, new) if old != new else []))
    return found
