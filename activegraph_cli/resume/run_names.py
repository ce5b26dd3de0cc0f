"""The names that stand for a run: `last`, and `key:KEY`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.errors import InvalidError, NotFoundError, PurgedError, quoted
from activegraph_cli.jsontext import dumps, parse
from activegraph_cli.log.checksum import key_digest
from activegraph_cli.log.draft import parse_json
from activegraph_cli.log.validate import KEY_PREFIX, LAST
from activegraph_cli.redaction import in_text
from activegraph_cli.steps.notes import changing_notes, notes_of

if TYPE_CHECKING:
    from collections.abc import Collection

    from activegraph_cli.log.erased_key import ErasedKey
    from activegraph_cli.log.interface import Log
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session


class ErasedKeyError(PurgedError):
    """A key names a run that retention has erased."""

    def __init__(self, tag: str, erased: ErasedKey) -> None:
        super().__init__(
            f"the run {erased.run_id} of the key {quoted(tag.removeprefix(KEY_PREFIX))} ended as {erased.status}, "
            "and retention has erased it",
            hint=f"`active-graph purge --run {erased.run_id}` frees the key",
        )
        self.erased = erased


def status_of_erased(session: Session, error: ErasedKeyError) -> int:
    """The exit status of an `exec` whose key names an erased run: 0 if that was done. Otherwise it raises."""
    if error.erased.status != "done":
        raise InvalidError(f"{error.message}, so nothing was run", hint=error.hint)
    session.warn(f"{error.message}, so nothing was run or printed; {error.hint}")
    return 0


def id_of(session: Session, name: str) -> str:
    hint = "`active-graph runs` lists the runs"
    if name != LAST:
        try:
            if run := run_of_key(session.log, tag_of(session, name.removeprefix(KEY_PREFIX))):
                return run.id
        except ErasedKeyError as error:
            return error.erased.run_id
        raise NotFoundError(f"no run has the key {quoted(name.removeprefix(KEY_PREFIX))}", hint=hint)
    for summary in session.log.runs.summaries(None, None, newest_first=True):
        if summary["status"] != "purged":
            return str(summary["run"])
    raise NotFoundError(f"there is no run yet in {session.folder}")


def tag_of(session: Session, key: str) -> str:
    """The tag that stands for a key. Keys are kept as tags, so that `runs --tag` finds and erasure removes them."""
    settings, text = session.settings, KEY_PREFIX + key
    tag, older = in_text(text, settings.secrets_apart), in_text(text, settings.listed_secrets, shapes=False)
    # An older release kept a token in a key as it was.
    return older if older != tag and session.log.exists and run_of_key(session.log, older) else tag


def keys_in(tags: str) -> list[str]:
    """The tags among a run's that are keys."""
    return [tag for tag in parse(tags) if type(tag) is str and tag.startswith(KEY_PREFIX)]


def run_of_key(log: Log, tag: str) -> Run | None:
    """The run of a key: the last fork that took it, or else the oldest run with its tag, since imports keep tags.

    Raises ErasedKeyError if retention has erased that run, even if another with its tag is left.
    """
    log.runs.require_key_intact(tag, key_digest(tag))
    run = None
    for summary in log.runs.summaries(None, tag, newest_first=True):
        run = log.runs.get(summary["run"])
        if summary["parent"] and notes_of(log, run).took_key:
            break
    # Asked last, so that an erasure between the two look-ups cannot make the key seem unused.
    if erased := log.runs.erased_key(key_digest(tag)):
        raise ErasedKeyError(tag, erased)
    return run


def free_keys_of(log: Log, run_ids: Collection[str]) -> None:
    """Forget the keys that are remembered for these erased runs."""
    if keys := [key for key in log.runs.erased_keys() if key.run_id in run_ids]:
        log.runs.forget_keys(keys)


def with_key_of(log: Log, parent: Run, tags: str | None) -> str:
    """A fork's tags, with the key of its nearest ancestor that has one."""
    summary = log.runs.summary(parent)
    while not (keys := keys_in(summary["tags"])):
        if not summary["parent"]:
            raise InvalidError(f"run {parent.id} has no key to take", hint="`exec --key KEY` gives a run one")
        summary = log.runs.summary(log.runs.get(summary["parent"]))
    given = [] if tags is None else parse_json(tags, "tags", list)[0]
    return dumps([*given, *(key for key in keys if key not in given)])


def take_key(session: Session, fork: Run) -> None:
    with changing_notes(session, fork) as notes:
        notes.took_key = True
    runs = session.log.runs
    if erased := [key for tag in keys_in(runs.labels(fork)[1]) if (key := runs.erased_key(key_digest(tag)))]:
        runs.forget_keys(erased)
