"""The commands that look after segments: `maintain`, `seal`, `archive` and `verify-files`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.commands.declare import NOTHING, Param, command, number
from activegraph_cli.errors import InvalidError
from activegraph_cli.settings import duration

if TYPE_CHECKING:
    from activegraph_cli.commands.declare import Result
    from activegraph_cli.session import Session


@command(
    "maintain",
    Param("--older-than AGE", "Also erase the runs that ended this long ago, such as 30d or 12h.", duration),
    number("--keep-last N", "But keep the N that ended last.", default=None),
    Param("--abandon-after AGE", "Also end, as failed, the runs that have been stopped for this long.", duration),
    Param("--keep-tag TAG", "But neither erase nor end the runs with this tag.", repeats=True),
    Param("--dry-run", "Print the plan, and change nothing."),
    Param("--quiet", "Print nothing when all is well."),
    example="maintain --older-than 30d --keep-last 100 --keep-tag golden --dry-run",
    reads_store=True,
)
def maintain(
    session: Session,
    older_than: int | None,
    keep_last: int | None,
    abandon_after: int | None,
    keep_tag: list[str],
    dry_run: bool,
    quiet: bool,
) -> Result:
    """Do the routine upkeep, from cron.

    It rolls a full segment over, seals those without live runs, drops those whose runs are all purged, rotates
    the access log, removes the bytes of runs that purge only hid, and finishes whatever a crash cut short.
    Retention erases only ended runs, and remembers their keys. It keeps the ancestors and children of the runs
    that stay, and lists them in `kept`. On PostgreSQL it only erases and abandons.
    """
    from activegraph_cli.upkeep.abandon import abandon
    from activegraph_cli.upkeep.maintain import Maintenance
    from activegraph_cli.upkeep.retention import RetentionRules, check_keep_tags, plan

    if older_than is None and (keep_last is not None or (keep_tag and abandon_after is None)):
        raise InvalidError("--keep-last and --keep-tag need --older-than", hint="--older-than 0 goes by them alone")
    session.require_store()
    policy = None if older_than is None else RetentionRules(older_than, keep_last or 0, keep_tag)
    if keep_tag:
        entries = list(session.log.runs.entries())
        doomed = {*(plan(session.log, policy).erased if policy else ())}
        doomed.update(() if abandon_after is None else abandon(session, abandon_after, keep_tag, dry_run=True))
        check_keep_tags(entries, keep_tag, doomed, session.warn)
    ended = {} if abandon_after is None else {"abandoned": abandon(session, abandon_after, keep_tag, dry_run)}
    if session.settings.url:
        from activegraph_cli.upkeep.postgres import maintain_shared

        result = maintain_shared(session, policy, dry_run)
    else:
        result = Maintenance(session, policy).dry_run() if dry_run else Maintenance(session, policy).run()
    return NOTHING if quiet and not dry_run else result | ended


@command(
    "seal",
    number("--seg N", "This segment. It is an error if it cannot be sealed.", 1),
    Param("--all", "Every segment that can be. This is the default."),
    example="seal --all",
    reads_store=True,
)
def seal(session: Session, seg: int | None, all: bool) -> Result:
    """Compact and hash the segments that have no live run.

    A sealed file never changes, unless a run is erased from it. The active segment cannot be sealed.
    """
    from activegraph_cli.upkeep import seal
    from activegraph_cli.upkeep.lock import upkeep

    if seg and all:
        raise InvalidError("give either --seg or --all")
    session.require_files()
    session.require_store()
    log = session.sqlite_log()
    with upkeep(log) as files:
        if seg:
            seal.seal_one(log, seg)
            return {"sealed": [seg]}
        return {"sealed": [n for n in files.in_states("draining", "sealing") if seal.seal_if_ready(log, n)]}


@command(
    "archive",
    Param("--to URL", "Where they go: s3://BUCKET/PREFIX.", required=True),
    Param("--older-than AGE", "Only those whose last run ended this long ago, such as 90d.", duration),
    Param("--dry-run", "Print the plan, and change nothing."),
    example="archive --to s3://my-bucket/agent --older-than 90d --dry-run",
    reads_store=True,
)
def archive(session: Session, to: str, older_than: int | None, dry_run: bool) -> Result:
    """Move sealed segments to S3.

    Each copy is read back before the local file goes. Its runs can still be read, forked and erased: the segment
    is then fetched into a cache of AG_ARCHIVE_CACHE_BYTES. It takes the usual AWS variables, and AWS_ENDPOINT_URL
    for another server.
    """
    from activegraph_cli.s3 import address
    from activegraph_cli.upkeep.archive import archive

    place = address.prefix(to)
    session.require_files()
    session.require_store()
    return archive(session, place, older_than, dry_run)


@command(
    "verify-files",
    Param("--quarantine", "Set a bad segment aside: its runs then fail to read, and the others work."),
    Param("--local", "Leave out the archived segments, each of which is otherwise read from S3."),
    example="verify-files",
    reads_store=True,
)
def verify_files(session: Session, quarantine: bool, local: bool) -> Result:
    """Hash the sealed segments again, and exit 1 at a bad one.

    A quarantined segment whose file has been put right is released.
    """
    from activegraph_cli.upkeep.audit import verify_files

    session.require_files()
    session.require_store()
    return verify_files(session, quarantine, local)
