"""Finding the damaged file behind an error that the code did not expect."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.errors import DAMAGE_HINT, UNREADABLE, DamagedError, Error, StorageError, damaged
from activegraph_cli.log.sqlite.files import LOCAL
from activegraph_cli.upkeep.audit import Audit
from activegraph_cli.upkeep.projection_audit import projection_problems

if TYPE_CHECKING:
    from activegraph_cli.session import Session


def damage_in(session: Session) -> Error | None:
    try:
        session.close()
        if not session.settings.url:
            if problems := Audit(session.sqlite_log(), lambda *_: None).problems(LOCAL):
                return DamagedError(str(problems[0]["message"]), hint=DAMAGE_HINT)
        if problems := projection_problems(session):
            return DamagedError(str(problems[0]["message"]), hint="run the command again")
    except StorageError as error:
        return error
    except UNREADABLE as cause:
        return damaged(f"the store in {session.folder}", repr(cause))
    except (Error, OSError):
        pass
    return None
