"""The help topics. Each is a list of paragraphs and of tables of terms."""

from __future__ import annotations

from activegraph_cli import errors, settings
from activegraph_cli.commands import every_command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypeAlias

    Topic: TypeAlias = list[str | list[tuple[str, str]]]


def _event_types() -> Topic:
    return [
        "Events that change the graph:",
        [
            ("object.created", '{kind, data?}. The runtime adds "id":"kind#n". data is any JSON value.'),
            ("object.updated", "{id, patch}. A JSON merge patch (RFC 7386): null removes a field."),
            ("object.replaced", "{id, data}. Sets the data whole, nulls included, and revives a removed object."),
            ("object.removed", "{id}. Its edges go too, and the id is never minted again."),
            ("relation.created", "{src, kind, dst, data?}. One edge per triple; a repeat replaces it."),
            ("relation.removed", "{src, kind, dst}."),
        ],
        "An event that names an object which does not exist is stored, with a warning.",
        "Calls, whose payloads are hashed:",
        [
            ("llm.requested", "payload.model is indexed."),
            ("llm.responded", "Answers the request that is its cause, or ctx.request_hash."),
            ("tool.requested", "payload.name is indexed."),
            ("tool.responded", "As llm.responded."),
        ],
        "With any payload: goal.created, finding.recorded, pack.loaded, and your own\n"
        "types, x.NAME, where NAME fits [a-z][a-z0-9_.]{0,62}.",
        "Reserved for the runtime: run.started, run.ended, behavior.started,\n"
        "behavior.completed, frame.opened, frame.closed, pack.enabled, pack.disabled,\n"
        "budget.set, budget.exhausted, patch.proposed, patch.applied, patch.rejected,\n"
        "promote.applied, trial.started, trial.completed, trial.applied, trial.scored,\n"
        "value.stored, approval.required, budget.charged.\n"
        "pack.loaded is only a note, and loads nothing.",
    ]


def _patterns() -> Topic:
    return [
        "A pattern, for `query` and `behavior-add --match`, is a chain of up to 200 nodes:",
        "  (c:claim)-[:addresses]->(q:question)<-[:asked]-(u)",
        [
            ("(v), (v:kind)", "An object. A variable used twice is one object; two variables may be too."),
            ("-[:kind]->", "An edge from left to right."),
            ("<-[:kind]-", "An edge from right to left."),
            ("--absent EDGE", "v-[:kind]-> or v<-[:kind]-: v has no such edge. It may be repeated."),
            (
                "--where SQL",
                "An SQLite expression on v.id (or v.obj_id), v.kind, v.data, v.created_by, v.caused_seq and"
                " v.version. It cannot hold ;, -- or /*. For one match it may take 50 million steps, and a function"
                " may add 1 MiB to its arguments.",
            ),
        ],
        "Example:\n"
        "  active-graph query --run $R '(c:claim)-[:addresses]->(q:question)' \\\n"
        "    --where \"c.data ->> '$.confidence' < 0.5\" --absent 'q-[:answered_by]->'",
    ]


def _rpc() -> Topic:
    methods = [("ag.ping", "-> {ok, version}")]
    for command in every_command():
        if "rpc" in command.doors:
            params = [param.field for param in command.params_at("rpc")] + ([command.stdin] if command.stdin else [])
            listed = f" -> {{{command.lists}}}" if command.lists else ""
            methods.append(("ag." + command.name.replace("-", "_"), (" ".join(params) + listed).strip() or "-"))
    return [
        "JSON-RPC 2.0, one request or batch a line, through `serve` or `rpc-child`.\n"
        "params is an object. A result is as the command prints it, with a list in the\n"
        "field shown, and any warnings in `warnings`. The methods and their params:",
        methods,
        "With a token (AG_TOKEN or --token-file), every request has it as params.auth.\n"
        "Errors have the codes of `help exit-codes`, and also:",
        [
            ("-32700", "The frame is not JSON."),
            ("-32600", "It is no request or batch, is over AG_MAX_FRAME, or holds \\u0000."),
            ("-32601", "No such method. None takes SQL, an argv or a path, or destroys data."),
        ],
        """Example:\n  active-graph rpc-child <<< '{"jsonrpc":"2.0","id":1,"method":"ag.runs"}'""",
    ]


def _exit_codes() -> Topic:
    return [
        'A failure prints {"error":{"code":N,"message":"...","hint":"..."}} on stderr.\nExit status and code:',
        [("0", "Success, also when the reader of stdout has gone.")]
        + [(f"{kind.status:<3} {kind.code}", kind.__doc__ or "") for kind in errors.BY_STATUS],
    ]


def _env() -> Topic:
    rows = []
    for variable, (default, _, description) in settings.TABLE.items():
        shown = f"{default:g}" if isinstance(default, float) else str(default)
        rows.append((variable, f"{description} Default: {shown}." if default else description))
    return ["A malformed value exits 2. An empty one counts as unset.", [*rows, ("NO_COLOR", "Turns colour off.")]]


def _files() -> Topic:
    return [
        "A store is one folder (mode 0700, files 0600). It can be moved or copied whole\nwhile nothing writes to it.",
        [
            ("ag-catalog.db", "Runs, segments, names, behaviours and installed packs."),
            ("seg-NNNNNN.db", "Events. A run lives in the segment that was active when it started."),
            ("ag-proj.db", "The graphs, and the index of recall. It is derived, and safe to delete."),
            ("ag-host.db", "With AG_URL: this host's packs, and which behaviours were registered here."),
            ("ag-packs/", "The files of the packs that have run. It is derived, and safe to delete."),
            ("*.db-wal, *.db-shm", "SQLite's own. A -wal file may hold events: never delete one."),
            (".gitignore", "In a store named .activegraph: it keeps git from adding any of this."),
            ("ag-*.lock", "Empty. The OS holds the locks, and frees them when a process dies."),
            ("ag.sock, ag-serve.pid", "While `serve` runs."),
            ("ag-access.log", "A line for each RPC request: epoch, peer, method, id, code, ms, bytes in, bytes out."),
            ("ag-auth.fails", "When the last wrong tokens came."),
            ("ag-backup.json", "In a backup: the SHA-256 of each file."),
            ("ag-incoming/", "A backup's or restore's new files. If it was cut short, the next command moves them in."),
            ("ag-attempt-*.tmp", "How far a script under `exec` has come. The next `exec` on the run replaces it."),
            ("*.tmp", "Work in progress. `maintain` removes what a crash left."),
        ],
    ]


TOPICS = {
    "event-types": _event_types,
    "patterns": _patterns,
    "rpc": _rpc,
    "exit-codes": _exit_codes,
    "env": _env,
    "files": _files,
}
