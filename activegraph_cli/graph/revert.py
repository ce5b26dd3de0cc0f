"""The changes that return a graph to an earlier state. Only what was touched since is looked at."""

from __future__ import annotations

from activegraph_cli.graph.changes import Changes, edge_data, edges_at, object_data
from activegraph_cli.jsontext.threeway import same

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.graph.snapshot import Graph


def changes_back_to(now: Graph, seq: int) -> Changes:
    then, changes = now.at(seq), Changes()
    for object_id in sorted(now.objects_touched(seq)):
        present, wanted = object_data(now, object_id), object_data(then, object_id)
        if not same(present, wanted):
            changes.change_object(object_id, present, wanted)
    # An edge can be older than its end. It then goes with the end's removal, and has to be made again.
    swept = {triple for object_id in changes.removed for triple in edges_at(now, object_id)}
    for triple in sorted(now.edges_touched(seq) | swept):
        present, edge = edge_data(now, triple), then.edge(*triple)
        if edge and (triple in swept or not same(present, edge.data or "{}")):
            changes.put_edge(triple, edge.data, exists=present is not None)
        elif present and not edge:
            changes.edges_removed.append(triple)
    return changes
