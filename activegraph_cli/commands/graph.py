"""The commands that read, compare and rebuild graphs."""

from __future__ import annotations

from activegraph_cli.commands.declare import (
    ARGV,
    EVERY_DOOR,
    LOCAL,
    WITH_RPC,
    Param,
    Text,
    choice,
    command,
    number,
    run_option,
)
from activegraph_cli.errors import InvalidError, quoted
from activegraph_cli.jsontext import dumps
from activegraph_cli.log import validate
from activegraph_cli.log.model import LABEL_FIELDS, RULE_TYPES
from activegraph_cli.write.hidden_kinds import hidden_kinds
from activegraph_cli.write.scope import Scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from activegraph_cli.commands.declare import Result
    from activegraph_cli.session import Session

_AT = number("--at SEQ", "The graph as it was after this event.")


@command(
    "graph",
    run_option(),
    Param("--nodes", "List the objects. This is the default.", doors=ARGV),
    Param("--edges", "List the edges. --from and --to imply it.", doors=LOCAL),
    choice("--what", "nodes|edges", "List the objects, which is the default, or the edges.", doors=("rpc", "mcp")),
    Param("--kind KIND", "Only objects, or edges, of this kind."),
    Param("--id OBJ", "Only this object; with --edges, the edges at either end of it."),
    Param("--from OBJ", "Only edges from this object.", name="src", field="from"),
    Param("--to OBJ", "Only edges to this object.", name="dst", field="to"),
    _AT,
    choice("--format", "json|dot|mermaid", "List as JSON, the default, or draw.", default="json", doors=ARGV),
    example="graph --run $R --kind task",
    reads_store=True,
    doors=EVERY_DOOR,
    lists="items",
)
def graph(
    session: Session,
    run: str,
    nodes: bool,
    edges: bool,
    what: str | None,
    kind: str | None,
    id: str | None,
    src: str | None,
    dst: str | None,
    at: int | None,
    format: str,
) -> Result:
    """Print a run's objects or edges, in the order of their creation.

    A drawing, for Graphviz or Mermaid, has both: the chosen objects with the edges between them, or the chosen
    edges with their ends. --id draws an object with its neighbours, and --nodes leaves the edges out.

    A kind that its pack marks as hidden, such as an index, is left out unless --kind or --id asks for it.
    """
    edges = edges or what == "edges" or src is not None or dst is not None
    if edges and (nodes or what == "nodes"):
        raise InvalidError("--nodes does not go with --edges, --from or --to")
    found = Scope(session).visible_graph(run, at)
    hidden = frozenset[str]() if kind or id or edges else hidden_kinds(session, found.run)
    if format != "json":
        from activegraph_cli.pictures import diagram, dot, mermaid

        parts = (
            diagram.of_edges(found, kind, src, dst, id)
            if edges
            else diagram.of_objects(found, kind, id, not nodes, hidden)
        )
        return Text(dot.lines(parts) if format == "dot" else mermaid.lines(parts, session.warn))
    if edges:
        return (edge.json() for edge in found.edges(kind, src, dst, id))
    chosen = found.nodes(kind) if id is None else [found.node(id)]
    return (
        node.json(found.data(node)) for node in chosen if node and kind in (None, node.kind) and node.kind not in hidden
    )


@command(
    "query",
    run_option(),
    Param("PATTERN", "Such as (a:task)-[:blocks]->(b:task). See `help patterns`.", required=True),
    Param("--where SQL", "A condition on the matched objects.", doors=LOCAL),
    Param("--absent EDGE", "An edge that must not exist, such as a-[:done_by]->.", repeats=True),
    _AT,
    example="""query --run $R '(a:task)-[:blocks]->(b:task)' --where "a.data ->> 'status' = 'open'" """,
    reads_store=True,
    doors=EVERY_DOOR,
    lists="items",
)
def query(session: Session, run: str, pattern: str, where: str | None, absent: list[str], at: int | None) -> Result:
    """Print the matches of a pattern, in log order.

    Each line is what a behaviour's body would be given: {key, seq, bind}, where seq is the event that completed
    the match.
    """
    from activegraph_cli.graph import match

    matcher = match.Matcher(pattern, where, absent)
    return map(dumps, match.query(Scope(session).visible_graph(run, at), matcher))


@command(
    "view",
    run_option(),
    Param("--around OBJ", "An object to start from, as those of a match are.", repeats=True),
    Param("--behavior PACK.NAME", "Use this behaviour's view. The options below overrule it."),
    Param(
        "--kind KIND",
        "Only objects of these kinds; without --depth, all of them.",
        name="kinds",
        field="kind",
        repeats=True,
    ),
    number(
        "--depth N", "Only objects this many edges from the start. The default is 1, unless kinds are given.", 0, 10**6
    ),
    number("--recent N", "So many of the latest events, apart from the runtime's own. The default is 0.", 0, 10**6),
    number("--max-bytes N", "The bound on its size. The default is 65536.", 100, 64 << 20),
    _AT,
    example="view --run $R --around task#1 --depth 2 --recent 5",
    reads_store=True,
    doors=EVERY_DOOR,
)
def view(session: Session, run: str, around: list[str], behavior: str | None, at: int | None, **chosen: Any) -> Result:
    """Print a bounded part of a run, as a body with that view is given it.

    It has objects, nearest first, the edges between them, and events. `truncated` says that some did not fit.
    """
    from activegraph_cli.graph.overlay import Overlay
    from activegraph_cli.graph.view import View, view_of

    found, declared = Scope(session).visible_graph(run, at), None
    if behavior:
        from activegraph_cli.write.pack_listing import having

        declared = having(session, run, "behaviors", behavior).pack.behaviors[behavior.partition(".")[2]].view
        if declared is None:
            raise InvalidError(f"the behaviour {behavior} has no view")
    if missing := next((object_id for object_id in around if not found.node(object_id)), None):
        raise InvalidError(f"run {run} has no object {quoted(missing)}")
    wanted = (declared or View())._replace(**{name: value for name, value in chosen.items() if value not in (None, [])})
    return view_of(Overlay(lambda: found), wanted, around)


@command(
    "explain",
    run_option(),
    Param("--obj OBJ", "The object. It may have been removed.", required=True),
    example="explain --run $R --obj task#1",
    reads_store=True,
    doors=EVERY_DOOR,
)
def explain(session: Session, run: str, obj: str) -> Result:
    """Show why an object exists, and how it has changed.

    `chain` is the creating event and its causes. `history` is the creation and each later change, with its
    actor and its nearest 100 causes, and for an approved one `approval`: who asked, and who agreed. `calls`
    are the calls behind it: among its causes, of a firing among them, or of the script just before.
    """
    from activegraph_cli.graph.explain import explain

    found = Scope(session).visible_graph(run)
    explained: dict[str, Any] = explain(found, obj)
    if not session.log.events.last(found.run, LABEL_FIELDS):
        return explained | {"calls": []}
    from activegraph_cli.inspection.origins import calls_behind

    return explained | {"calls": calls_behind(session, found, explained["history"])}


@command(
    "diff",
    Param("A", "The run to compare from.", validate.run_name, required=True),
    Param("B", "The run to compare to.", validate.run_name, required=True),
    Param("--calls", "Compare their calls instead."),
    example="diff $R $B",
    reads_store=True,
    doors=EVERY_DOOR,
)
def diff(session: Session, a: str, b: str, calls: bool) -> Result:
    """Compare the graphs of two runs by value, or their calls.

    If B descends from A, `patches` has B's updates since the fork. If their packs differ, `packs` says how.
    With --calls it lists the calls that differ, with the words that do, and sums up the cost and time of each run.
    """
    if calls:
        from activegraph_cli.inspection.comparison import CallComparison

        return CallComparison(session, session.log.runs.get(a), session.log.runs.get(b)).described()
    from activegraph_cli.graph.diff import diff

    graphs = Scope(session).visible_graph(a), Scope(session).visible_graph(b)
    if not any(session.log.events.last(graph.run, RULE_TYPES) for graph in graphs):
        return diff(*graphs)
    from activegraph_cli.write.pack_listing import changes_between

    return diff(*graphs, hidden_kinds(session, *(graph.run for graph in graphs))) | changes_between(session, a, b)


@command("project", run_option(), example="project --run $R", reads_store=True, doors=WITH_RPC)
def project(session: Session, run: str) -> Result:
    """Rebuild a run's graph from the log.

    No other command needs this first: each catches the graph up by itself.
    """
    rebuilt = session.projection.rebuild(session.log.runs.get(run))
    nodes, edges = rebuilt.counts()
    return {"run": run, "nodes": nodes, "edges": edges}
