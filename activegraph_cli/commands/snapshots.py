"""The commands for a run's snapshots: `edits`, and `snapshot` for a program that keeps a folder itself."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from activegraph_cli.commands.declare import ARGV, LOCAL, Param, Text, command, number, run_option
from activegraph_cli.errors import BusyError, InvalidError, NotFoundError
from activegraph_cli.log.model import END

if TYPE_CHECKING:
    from activegraph_cli.commands.declare import Result
    from activegraph_cli.session import Session


def _path(text: str) -> str:
    if not text or "\0" in text:
        raise ValueError("a folder")
    return text


@command(
    "edits",
    run_option(),
    number("--at SEQ", "As they were at this seq. The default is the run's last snapshot."),
    Param("--snapshot ID", "As they are in this snapshot of the run. With --to, a commit's whole id will do."),
    Param("--diff", "Print what has changed since the run's first snapshot, as a unified diff.", doors=ARGV),
    Param("--put-back FOLDER", "Give this folder the edits that it has lost. Newer work stays.", _path, kind="path"),
    Param("--to FOLDER", "Write all files into this new folder, with a git repository of its own.", _path, kind="path"),
    Param("--repo FOLDER", "With --to: a repository that has the run's commits.", _path, kind="path"),
    example="""snapshot --run $R "$(mktemp -d)" && active-graph edits --run $R""",
    reads_store=True,
    doors=LOCAL,
)
def edits(
    session: Session,
    run: str,
    at: int | None,
    snapshot: str | None,
    diff: bool,
    put_back: str | None,
    to: str | None,
    repo: str | None,
) -> Result:
    """Say which files a run has changed, or write them into a folder.

    `exec` keeps a snapshot of its folder at each turn of a tool loop. The result lists what has `changed` since the
    first, and what is `left_out`, with the reason. --put-back writes only files that are gone or are as they were
    earlier, and merges an edit into a file that was changed elsewhere. --to also takes a folder that it has made
    before, and then undoes all that was done there. Both name what is `missing`.
    """
    from activegraph_cli.snapshots import overview
    from activegraph_cli.snapshots.kept import Kept
    from activegraph_cli.snapshots.model import STEP, Entry, is_commit

    if sum(map(bool, (diff, put_back, to))) > 1 or (at is not None and snapshot is not None):
        raise InvalidError("give at most one of --diff, --put-back and --to, and either --at or --snapshot")
    if repo and not to:
        raise InvalidError("--repo needs --to")
    kept = Kept(session.log, session.log.runs.get(run))
    entry = overview.chosen_entry(kept, END if at is None else at, snapshot)
    if to and snapshot and is_commit(snapshot):
        entry = Entry(0, STEP, is_repository=True, head=snapshot)
    if not entry:
        hint = "exec takes them at each turn of a tool loop, and a recording has them only if `export --files` made it"
        raise NotFoundError(f"run {run} has no such snapshot", hint=hint)
    if diff:
        text = overview.diff_since_the_start(kept, entry)
        return Text([text.removesuffix("\n")] if text else [])
    result: dict[str, object] = {"run": run, "seq": entry.seq, "snapshot": entry.snapshot or snapshot}
    if put_back:
        from activegraph_cli.snapshots.losses import put_back_into

        if session.log.is_leased(kept.run, "exec"):
            raise BusyError(f"a script is running on {run}, so its files cannot be put back")
        return result | put_back_into(session, kept, entry, os.path.realpath(session.caller.absolute(put_back)))
    if to:
        from activegraph_cli.snapshots.checkout import check_out_anywhere

        source = _existing(session, repo) if repo else ""
        return result | check_out_anywhere(session, kept, entry, os.path.realpath(session.caller.absolute(to)), source)
    return result | overview.described(kept, entry)


@command(
    "snapshot",
    run_option(),
    Param(
        "FOLDER",
        "The folder. At the top of a git work tree, only what differs from HEAD is stored.",
        _path,
        kind="path",
        required=True,
    ),
    Param("--after ID", "Go on from this snapshot of the run, or commit. If nothing has changed, it is the result."),
    example="""snapshot --run $R "$(mktemp -d)\"""",
    doors=LOCAL,
)
def snapshot(session: Session, run: str, folder: str, after: str | None) -> Result:
    """Keep a folder's files with a run, and print the snapshot's id.

    It is for a tool that edits files, and adds no event. The tool puts the id into its answer, and the next one gives
    it to `edits --snapshot ID --to FOLDER`. `exec` needs none of this for an agent's own tools.
    """
    from activegraph_cli.snapshots.folder import Folder, folder_for
    from activegraph_cli.snapshots.kept import Kept
    from activegraph_cli.snapshots.model import is_commit, shown
    from activegraph_cli.snapshots.scanner import Scanner
    from activegraph_cli.write.lifecycle import require_live

    kept, path = Kept(session.log, session.log.runs.get(run)), _existing(session, folder)
    require_live(session, kept.run)
    if after and not is_commit(after):
        kept.require(after)
    scanner = Scanner(session, kept, folder_for(session, path, path, None) or Folder(session, path), after or "")
    entry = scanner.take(kept, kept.next_step())
    left_out = {shown(path): why for path, why in scanner.newly_left_out.items()}
    return {"run": run, "snapshot": entry.snapshot or after, "left_out": left_out}


def _existing(session: Session, given: str) -> str:
    if not os.path.isdir(path := os.path.realpath(session.caller.absolute(given))):
        raise InvalidError(f"there is no folder {given}")
    return path
