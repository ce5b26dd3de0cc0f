"""Rolling over: starting a new segment for new runs, once the active one is full."""

from __future__ import annotations

from activegraph_cli.db.create import create_file
from activegraph_cli.log.sqlite.fingerprint import FORMAT_VERSION
from activegraph_cli.log.sqlite.schema import holds_events, list_segment, statements_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.log.sqlite.files import Files


def add_segment(files: Files) -> None:
    """Add a segment and make it the active one. The caller holds the catalog's lock.

    The file is made before it is listed, so a crash leaves at most an empty file.
    """
    files.before_writing()
    old_id = files.active_id()
    new_id: int = files.catalog.value("SELECT max(seg_id) + 1 FROM segments")
    while holds_events(files.path(new_id)):  # an older catalog was put back by hand
        new_id += 1
    create_file(files.path(new_id), statements_of(files.segment(old_id)), FORMAT_VERSION, lambda _: None)
    with files.changing_catalog() as catalog:
        catalog.run("UPDATE segments SET state = 'draining' WHERE state = 'active'")
        list_segment(catalog, files.folder, new_id)
