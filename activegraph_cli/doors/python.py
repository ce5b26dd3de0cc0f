"""`Store`, the Python API."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, TypeAlias, overload

from activegraph_cli import commands
from activegraph_cli.caller import Caller
from activegraph_cli.db import forks
from activegraph_cli.doors import fields
from activegraph_cli.doors.failures import explained
from activegraph_cli.doors.sessions import SessionPool
from activegraph_cli.doors.step.around import step_around
from activegraph_cli.errors import Error, InvalidError, quoted
from activegraph_cli.jsontext import Pairs, dumps
from activegraph_cli.jsontext.decode import reader_of
from activegraph_cli.jsontext.native import from_json, to_json
from activegraph_cli.log.draft import parse_json
from activegraph_cli.session import Session
from activegraph_cli.write import scope

Record: TypeAlias = dict[str, Any]
# A mapping, or JSON text, whose spelling is then kept.
JsonObject: TypeAlias = Mapping[str, Any] | str


class Store:
    """A store's commands as methods, which return what the commands print, parsed, and raise `Error`.

    `path` defaults to AG_DIR, and then the nearest .activegraph in the git work tree. `env` adds to the process's AG_
    variables. Warnings go to `on_warning`. Threads may share a store, and a forked process may go on using it.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        env: Mapping[str, str] | None = None,
        on_warning: Callable[[str], object] | None = None,
    ) -> None:
        self._environment = {**os.environ, **(env or {})}
        self._scope = scope.of_this_process()
        self._on_warning = on_warning
        self._sessions = SessionPool()
        self.path = Session(self._environment, Caller(), None if path is None else os.fspath(path)).folder
        forks.prepare_for_threads(self._environment)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the files. A later call opens them again."""
        self._sessions.close()

    def run_start(self, goal: str = "", *, tags: Sequence[str] = ()) -> Record:
        """Start a run, and create the store if there is none. The result's `run` is its id."""
        return self._record("run-start", goal=goal, tags=tags)

    def fork(
        self,
        run: str,
        seq: int | None = None,
        *,
        answer: tuple[int, str] | None = None,
        take_key: bool = False,
        goal: str = "",
        tags: Sequence[str] = (),
        close_parent: bool = False,
    ) -> Record:
        """Branch off after the event `seq`, or else with an `answer`: the seq of a call, and its new text."""
        given = {"answer_text": answer and f"{answer[0]}={answer[1]}", "take_key": take_key}
        return self._record("fork", run=run, seq=seq, **given, goal=goal, tags=tags, close_parent=close_parent)

    def run_end(self, run: str, status: str = "done") -> Record:
        """End a run as done or failed."""
        return self._record("run-end", run=run, status=status)

    def runs(
        self,
        *,
        status: str | None = None,
        tag: str | None = None,
        state: str | Sequence[str] = (),
        idle: str | None = None,
        limit: int | None = None,
    ) -> list[Record]:
        """The runs, oldest first. `idle` is a duration such as 2h, and `limit` keeps the newest."""
        return list(self._records("runs", status=status, tag=tag, state=state, idle=idle, limit=limit))

    def show(self, run: str | None = None) -> Record:
        """How a run stands, why it stopped, and how to resume it. The default is AG_RUN, or else the last."""
        return self._record("show", run=run)

    @overload
    def calls(self, run: str | None = None, *, failed: bool = False, follow: bool = False) -> Iterator[Record]: ...
    @overload
    def calls(self, run: str | None, seq: int) -> Record: ...
    def calls(
        self, run: str | None = None, seq: int | None = None, *, failed: bool = False, follow: bool = False
    ) -> Record | Iterator[Record]:
        """A row for each call, read as you go. With `seq`, that one call in full."""
        return self._call("calls", {"run": run, "seq": seq, "failed": failed, "follow": follow})

    def snapshot(self, run: str, folder: str | os.PathLike[str], *, after: str | None = None) -> Record:
        """Keep a folder's files with the run. `snapshot` is their id, or `after` if none has changed."""
        return self._record("snapshot", run=run, folder=folder, after=after)

    def edits(
        self,
        run: str,
        *,
        at: int | None = None,
        snapshot: str | None = None,
        to: str | os.PathLike[str] | None = None,
        repo: str | os.PathLike[str] | None = None,
    ) -> Record:
        """What the run has changed up to a seq or a snapshot. With `to`, it writes all files into that folder."""
        return self._record("edits", run=run, at=at, snapshot=snapshot, to=to, repo=repo)

    def emit(
        self,
        run: str,
        type: str,
        payload: JsonObject,
        *,
        actor: str | None = None,
        caused_by: int | None = None,
        ctx: JsonObject | None = None,
        idem: str | None = None,
    ) -> Record:
        """Append one event. It is on disk when this returns."""
        return self._record(
            "emit", run=run, type=type, payload=payload, actor=actor, caused_by=caused_by, ctx=ctx, idem=idem
        )

    def emit_batch(self, run: str, events: Iterable[JsonObject]) -> Record:
        """Append batch lines, all or nothing. They are read one at a time, so there may be any number."""
        return self._record("emit-batch", run=run, events=events)

    def events(
        self,
        run: str,
        *,
        type: str | None = None,
        actor: str | None = None,
        since: int = 0,
        until: int | None = None,
        limit: int | None = None,
        follow: bool = False,
    ) -> Iterator[Record]:
        """A run's events, read as you go. With `follow`, it waits for new ones until the run ends."""
        return self._records(
            "events", run=run, type=type, actor=actor, since=since, until=until, limit=limit, follow=follow
        )

    def graph(
        self,
        run: str,
        *,
        edges: bool = False,
        kind: str | None = None,
        id: str | None = None,
        src: str | None = None,
        dst: str | None = None,
        at: int | None = None,
    ) -> list[Record]:
        """A run's objects, or its edges, now or as of a seq."""
        return list(self._records("graph", run=run, edges=edges, kind=kind, id=id, src=src, dst=dst, at=at))

    def query(
        self, run: str, pattern: str, *, where: str | None = None, absent: Sequence[str] = (), at: int | None = None
    ) -> list[Record]:
        """The matches of a pattern, in log order."""
        return list(self._records("query", run=run, pattern=pattern, where=where, absent=absent, at=at))

    def recall(
        self,
        run: str | None,
        query: str,
        *,
        budget: int | None = None,
        type: str | None = None,
        only: Sequence[str] = (),
        at: int | None = None,
        all_runs: bool = False,
    ) -> list[Record]:
        """The events that bear on a query, in log order, within a budget of tokens. `only` holds PATH=VALUE texts."""
        options = {"budget": budget, "type": type, "only": only, "at": at, "all_runs": all_runs}
        return list(self._records("recall", run=run, query=query, **options))

    def explain(self, run: str, obj: str) -> Record:
        """Why an object exists, and how it has changed."""
        return self._record("explain", run=run, obj=obj)

    def diff(self, a: str, b: str, *, calls: bool = False) -> Record:
        """How the graphs of two runs differ, or their calls."""
        return self._record("diff", a=a, b=b, calls=calls)

    def react(
        self,
        run: str,
        *,
        once: bool = False,
        max_rounds: int | None = None,
        retry_failed: bool = False,
        jobs: int = 1,
        strict: bool = False,
    ) -> Record:
        """Fire behaviours until none is due. With `strict`, work that is left undone raises, and says why."""
        return self._record(
            "react", run=run, once=once, max_rounds=max_rounds, retry_failed=retry_failed, jobs=jobs, strict=strict
        )

    def propose(self, run: str, events: Iterable[JsonObject], *, reason: str = "", actor: str | None = None) -> Record:
        """Hold batch lines for approval. The result's `patch` is the proposal's id."""
        return self._record("propose", run=run, events=events, reason=reason, actor=actor)

    def call(
        self,
        run: str,
        name: str,
        cmd: Sequence[str] = (),
        *,
        stdin: str | bytes | None = None,
        timeout: float | None = None,
        fresh: bool = False,
        key: str | None = None,
        ok_exit: Sequence[int] = (),
        once: bool | None = None,
        inputs: Sequence[str] = (),
        outputs: Sequence[str] = (),
    ) -> Record:
        """Run a command, or else a pack's tool, as a recorded step.

        The result has its `exit` and its `stdout`, and after a failure the end of its `stderr`, if there was any.
        With `once=False` it is repeatable.
        """
        data = stdin.encode(errors="surrogateescape") if isinstance(stdin, str) else stdin
        options = {
            "key": key,
            "ok_exit": [*map(str, ok_exit)] or None,
            "once": once is True,
            "no_once": once is False,
            "inputs": inputs,
            "outputs": outputs,
        }
        return self._record(
            "call", data, run=run, name=name, cmd=cmd, stdin=data is not None, timeout=timeout, fresh=fresh, **options
        )

    def llm(
        self,
        run: str,
        prompt: str | None = None,
        *,
        messages: Sequence[Mapping[str, Any]] | None = None,
        tools: Sequence[Mapping[str, Any]] | None = None,
        model: str | None = None,
        system: str | None = None,
        schema: JsonObject | None = None,
        max_tokens: int | None = None,
        temperature: float | None = None,
        fresh: bool = False,
    ) -> Record:
        """Ask a model, as a recorded step. The result's `text` is the answer, and it may have `tool_calls`."""
        options = {"system": system, "schema_json": schema, "max_tokens": max_tokens, "temperature": temperature}
        given = {"prompt": prompt, "messages_json": messages, "tools_json": tools}
        # A prompt of one dash means standard input.
        return self._record("llm", b"-", run=run, model=model, fresh=fresh, json=True, **given, **options)

    def command(self, name: str, /, **options: Any) -> Any:
        """Any command that is offered to Python, with its options as keywords. A list comes whole."""
        result = self._call(name.replace("_", "-"), options)
        return result if isinstance(result, dict) else list(result)

    def _record(self, name: str, stdin: bytes | None = None, /, **options: object) -> Record:
        result = self._call(name, options, stdin)
        assert isinstance(result, dict)
        return result

    def _records(self, name: str, /, **options: object) -> Iterator[Record]:
        result = self._call(name, options)
        assert not isinstance(result, dict)
        return result

    def _call(self, name: str, options: dict[str, Any], stdin: bytes | None = None) -> Record | Iterator[Record]:
        steps = self._steps(name, options, stdin)
        # The first step runs the command, so that a mistake is raised here, and not where a list is read.
        if (record := next(steps)) is None:
            return filter(None, steps)
        next(steps, None)
        return record

    def _steps(self, name: str, options: dict[str, Any], stdin: bytes | None) -> Iterator[Record | None]:
        """Run a command. Yields its one record, or else None and then the items of its list."""
        command, client = commands.find(name), fields.FieldCaller()
        if command is None or "python" not in command.doors:
            raise InvalidError(
                f"there is no command {quoted(name)} for Python", hint=", ".join(fields.offered("python"))
            )
        if self._on_warning:
            client.warn = self._on_warning  # type: ignore[assignment]
        lines = _EventInput(options.pop(command.stdin, ()) if command.stdin else ())
        client.input = lines.read if stdin is None else reader_of(stdin)
        params = {param.name: param for param in command.params_at("python")}
        given = {
            params[key].field if key in params else key: _field(key, value, key in params and params[key].kind)
            for key, value in options.items()
            if value is not None
        }
        if self._scope != (now := scope.of_this_process()):
            self._scope, self._environment = now, self._environment | now
        environment, session = self._environment | dict(inner) if (inner := step_around()) else self._environment, None
        try:
            session = self._sessions.take(environment, client, self.path)
            result = fields.call(command, given, session, "python")
            if isinstance(result, dict):
                yield from_json(dumps(result))
            else:
                yield None
                yield from map(from_json, filter(None, result))
        except Error as error:
            error.result = error.result and from_json(dumps(error.result))
            raise
        except Exception as cause:
            if cause is lines.fault:
                raise
            raise explained(cause, session) from cause
        finally:
            if session:
                self._sessions.give_back(session)


def _field(name: str, value: object, kind: object) -> str:
    if isinstance(value, str) and kind in ("object", "array"):
        return parse_json(value.encode(errors="backslashreplace").decode(), name, Pairs if kind == "object" else list)[
            1
        ]
    return to_json(os.fspath(value) if isinstance(value, os.PathLike) else value, name)


class _EventInput:
    """The caller's events as standard input. An exception of the caller's own passes through as it is."""

    def __init__(self, events: Iterable[JsonObject]) -> None:
        self._events = enumerate(events)
        self.fault: Exception | None = None

    def read(self, size: int) -> bytes:
        data = bytearray()
        try:
            for n, event in self._events:
                text = event.rstrip("\n") if isinstance(event, str) else to_json(event, f"events[{n}]")
                data += text.encode(errors="backslashreplace") + b"\n"
                if len(data) >= size:
                    break
        except Exception as cause:
            self.fault = cause
            raise
        return bytes(data)
