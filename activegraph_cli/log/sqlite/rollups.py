"""A sealed segment's figures, kept in `seg_stats` so that store-wide figures need not open it."""

from __future__ import annotations

from activegraph_cli.log.usage import COUNTS, Tally, Usage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.db.database import Database
    from activegraph_cli.log.sqlite.files import Files

# The table has no columns for these, so each is the `n` of a row in a dim such as "model.timed".
_FURTHER_FIGURES = ("timed", "dur_ms_min", "dur_ms_max", *COUNTS)


def write(catalog: Database, seg_id: int, usage: Usage) -> None:
    meta = {"events": usage.total().n, "blobs": usage.blobs, "answered": usage.answered, "failed": usage.total().failed}
    rows: list[tuple[object, ...]] = []
    for dimension, tallies in usage.tallies.items():
        for key, tally in tallies.items():
            rows.append((dimension, key, tally.n, tally.cost_usd, tally.tokens, tally.dur_ms))
            further = {name: getattr(tally, name) for name in _FURTHER_FIGURES}
            rows += [
                (f"{dimension}.{name}", key, figure, None, None, None)
                for name, figure in further.items()
                if figure is not None
            ]
    if all(abs(figure) < 1 << 63 for row in rows for figure in row if isinstance(figure, int)):
        meta["runs"] = _unpurged_runs(catalog, seg_id)
    else:  # too large for the table, so this segment is scanned
        rows = []
    rows += [("meta", key, n, None, None, None) for key, n in meta.items()]
    catalog.run("DELETE FROM seg_stats WHERE seg_id = ?", seg_id)
    catalog.run_many("INSERT INTO seg_stats VALUES (?, ?, ?, ?, ?, ?, ?)", [(seg_id, *row) for row in rows])


def read(files: Files, seg_id: int) -> Usage | None:
    """A segment's stored figures, or None if they cannot be used.

    That is so if there are none, if a run has been purged since, or if they lack some of the `meta` rows, as the Bash
    port's do.
    """
    sql = "SELECT dim, key, n, cost_usd, tokens, dur_ms_sum FROM seg_stats WHERE seg_id = ? ORDER BY dim"
    rows = files.catalog.rows(sql, seg_id)
    meta = {key: n for dim, key, n, *_ in rows if dim == "meta"}
    if not meta.keys() >= {"failed", "blobs", "answered"} or meta.get("runs") != _unpurged_runs(files.catalog, seg_id):
        return None
    usage = Usage()
    usage.blobs, usage.answered = meta["blobs"], meta["answered"]
    for dim, key, *figures in rows:
        dimension, _, name = dim.partition(".")
        if name and (name not in _FURTHER_FIGURES or key not in usage.tallies.get(dimension, ())):
            return None  # the catalog is damaged, and the segment can still be counted
        if name:
            setattr(usage.tallies[dimension][key], name, figures[0])
        elif dimension in usage.tallies:
            usage.tallies[dimension][key] = Tally(*figures)
    return usage


def _unpurged_runs(catalog: Database, seg_id: int) -> int:
    return int(catalog.value("SELECT count(*) FROM runs WHERE seg_id = ? AND status <> 'purged'", seg_id))


def are_outdated(catalog: Database, seg_id: int) -> bool:
    """Whether the segment's roll-ups lack the count of failures."""
    return not catalog.one("SELECT 1 FROM seg_stats WHERE seg_id = ? AND dim = 'meta' AND key = 'failed'", seg_id)
