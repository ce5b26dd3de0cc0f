"""The commands on a whole store: `init`, `doctor`, `backup`, `restore`, `migrate` and `copy`."""

from __future__ import annotations

from activegraph_cli.commands.declare import ARGV, Param, command
from activegraph_cli.errors import Error

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.commands.declare import Result
    from activegraph_cli.session import Session


@command("init", example="init --dir ./agent-store", doors=ARGV)
def init(session: Session) -> Result:
    """Create the store, or check the one that is there.

    It is optional: the first run-start creates the store too.
    """
    session.open_log(create=True)
    return {"ok": True, "dir": session.folder}


@command("doctor", example="doctor")
def doctor(session: Session) -> Result:
    """Check this machine and the store, and exit 1 at a problem.

    It changes nothing, and works on a store that no other command can open.
    """
    from activegraph_cli.upkeep.doctor import examine

    report = examine(session.folder, session.settings)
    if session.settings.url:
        from activegraph_cli.upkeep.postgres import with_server

        report = with_server(session, report)
    if problems := report["problems"]:
        raise Error("; ".join(problems), result=report)
    return report


def _folder(text: str) -> str:
    if not text:
        raise ValueError("a folder or an s3:// address")
    return text


@command(
    "backup",
    Param("DEST", "The backup's folder, or s3://BUCKET/PREFIX.", _folder, kind="path", required=True),
    example="backup ./backup",
)
def backup(session: Session, dest: str) -> Result:
    """Copy the store, while it is in use.

    A folder becomes a consistent store of its own. Sealed files that DEST already has are checked, and copied only
    if they differ. The backup that was there stays whole until the new one is complete. It has its own copy of
    each archived segment.
    """
    from activegraph_cli.upkeep.backup import back_up

    session.require_files()
    return back_up(session, dest)


@command(
    "restore",
    Param("SRC", "The backup's folder, or s3://BUCKET/PREFIX. It is only read.", _folder, kind="path", required=True),
    Param("--force", "Replace the store that is there."),
    Param("--archive-to URL", "Move each sealed segment to s3://BUCKET/PREFIX as it arrives, to spare the disk."),
    example="backup ./backup && active-graph restore ./backup --dir ./restored",
)
def restore(session: Session, src: str, force: bool, archive_to: str | None) -> Result:
    """Check a backup, and make it the store.

    A damaged or partial backup is refused with exit 5, and the store is left as it was.
    """
    from activegraph_cli.s3 import address
    from activegraph_cli.upkeep.restore import restore

    session.require_files()
    return restore(session, src, force, None if archive_to is None else address.prefix(archive_to))


@command("migrate", Param("--dry-run", "Say what it would do, and change nothing."), example="migrate --dry-run")
def migrate(session: Session, dry_run: bool) -> Result:
    """Bring a store of format 1 or 2 up to format 3.

    If it is cut short, run it again.
    """
    from activegraph_cli.upkeep.migrate import migrate

    session.require_files()
    result = migrate(session.folder, session.settings, session.warn, dry_run)
    if not (dry_run and result["from"] != result["to"]):
        session.require_store()
    return result


@command(
    "copy",
    Param("--to URL|DIR", "A postgresql:// URL, or a folder.", _folder, kind="path", required=True),
    example="copy --to ./elsewhere",
)
def copy(session: Session, to: str) -> Result:
    """Copy the whole store to PostgreSQL, or to a folder.

    Runs keep their ids, forks and times, and behaviours and packs go along. Each run's digest is compared at the end.
    Run it again to go on after an interruption, or to catch up with new events.
    """
    from activegraph_cli.upkeep.copy import copy_store

    return copy_store(session, to)
