"""`Context`, which every function of a pack is given."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from activegraph_cli.caller import Caller
from activegraph_cli.errors import Error, InvalidError, quoted
from activegraph_cli.hashing import sha3
from activegraph_cli.jsontext import dumps
from activegraph_cli.jsontext.native import from_json, to_json
from activegraph_cli.packformat.sources import in_folder
from activegraph_cli.packformat.template import render
from activegraph_cli.session import Session
from activegraph_cli.write.scope import Scope

if TYPE_CHECKING:
    from activegraph_cli.doors.pack.conversation import Conversation
    from activegraph_cli.doors.python import Store
    from activegraph_cli.packformat.model import Pack


class Context(dict[str, Any]):
    """What a pack's function is given: its input as a dict, and the means to use the store, models and tools.

    The input is a firing's key, seq, bind, event and view; a gate's change and view; a tool's input; or a command's
    args. `run` is empty for a command that was given none, and `folder` holds the pack's files.
    """

    def __init__(
        self, given: Mapping[str, Any], store: Store, run: str, settings: dict[str, Any], folder: str, pack: Pack
    ) -> None:
        super().__init__(given)
        self.store = store
        self.run = run
        self.settings = settings
        self.folder = folder
        self._pack = pack

    def __reduce__(self) -> tuple[object, ...]:
        """A copy reads the pack again, so that a context can be sent to the workers of a process pool."""
        return _copy_of_context, (dict(self), self.store, self.run, self.settings, self.folder)

    def prompt(self, name: str, /, **values: object) -> str:
        """One of the pack's prompts, filled from `values`, the match's variables, the input and the settings."""
        if name not in self._pack.prompts:
            raise InvalidError(f"the pack {self._pack.name} has no prompt {quoted(name)}")
        return render(self._pack.prompts[name], self.values_for_templates() | values)

    def values_for_templates(self) -> dict[str, Any]:
        return {**self, "settings": self.settings, **self.get("bind", {})}

    def now(self) -> int:
        """The time, in seconds since 1970. In a script that is resumed or checked, it is the time that was recorded."""
        if not self.run:
            return int(time.time())
        with closing(self._session()) as session:
            scope, run = Scope(session), session.log.runs.get(self.run)
            if scope.outbox_on(run) or not (attempt := scope.attempt_on(run)):
                return int(time.time())
            reader = attempt.identity.masked_text(dumps([self._pack.name, self.get("args")]))
            return attempt.read_clock(sha3(reader.encode(errors="replace")).hex()[:8])

    def llm(
        self,
        prompt: str,
        *,
        system: str | None = None,
        schema: Mapping[str, Any] | str | None = None,
        model: str | None = None,
        max_tokens: int | None = None,
        temperature: float | None = None,
        fresh: bool = False,
    ) -> Any:
        """The answer, parsed if there is a schema. The model defaults to the setting `model`, and then AG_MODEL."""
        model = model or self.settings.get("model") or None
        text = self.store.llm(
            self.run,
            prompt,
            model=model,
            system=system,
            schema=schema,
            max_tokens=max_tokens,
            temperature=temperature,
            fresh=fresh,
        )["text"]
        return text if schema is None else from_json(text)

    def conversation(
        self,
        tools: Sequence[str],
        *,
        system: str | None = None,
        schema: Mapping[str, Any] | str | None = None,
        model: str | None = None,
        max_tokens: int | None = None,
        temperature: float | None = None,
        max_turns: int = 6,
        use: Callable[[str, Any], str] | None = None,
    ) -> Conversation:
        """Begin a conversation in which the model may use these tools. Its `ask(text)` returns the next answer.

        `use` takes the place of `tool`, for a pack that adds to a tool's input or reads its output.
        """
        from activegraph_cli.doors.pack import tool_protocols as protocols
        from activegraph_cli.doors.pack.conversation import Conversation, offers_of
        from activegraph_cli.write.rules import rules_of

        with closing(self._session()) as session:
            run = session.log.runs.get(self.run)
            packs = [loaded.pack for loaded in rules_of(session, run).packs]
            default = protocols.InText if session.settings.llm_via else protocols.Native
            scope = Scope(session)
            recorded = list(scope.answers_on(run, scope.around(run)).recorded_requests())
            chosen = protocols.protocol_of(recorded) or default
            taken = protocols.turns_without_step_ids(session.log, run, recorded)
        options: dict[str, Any] = {"system": system, "max_tokens": max_tokens, "temperature": temperature}
        llm = partial(self.store.llm, self.run, model=model or self.settings.get("model") or None, **options)

        def ask(*args: Any, **kwargs: Any) -> dict[str, Any]:
            return taken.pop(0) if taken else llm(*args, **kwargs)

        text = schema if schema is None or isinstance(schema, str) else to_json(schema, "schema")
        return Conversation(chosen(ask, offers_of(tools, packs, self.tool), text), use or self.tool, max_turns)

    def tool(self, name: str, input: object = "") -> str:
        """The output of a loaded pack's tool. Input that is not a string is sent as JSON."""
        answer = self.store.call(self.run, name, stdin=input if isinstance(input, str) else to_json(input, "input"))
        if answer["exit"]:
            failure = f"the tool {name} exited {answer['exit']}: {answer['stdout'].strip()}".removesuffix(": ")
            raise Error(f"{failure}\nIts stderr: {answer['stderr'].strip()}" if "stderr" in answer else failure)
        return str(answer["stdout"])

    def step(self, name: str, function: Callable[[Any], Any], input: object, once: bool | None = None) -> Any:
        """`function(input)` as a recorded call that is made in this process, so that what it loads stays loaded.

        Both values are JSON. It is not recorded in a tool, which is a call itself, nor in a command outside `exec`.
        With `once=False` it is repeatable.
        """
        from activegraph_cli.doors.step import flow
        from activegraph_cli.doors.step.function import RecordedFunction
        from activegraph_cli.doors.step.running import warn
        from activegraph_cli.steps.shared_session import SharedSession

        def with_json_result(input: object) -> Any:
            return from_json(to_json(function(input), f"the result of {name}"))

        scope = Scope(self._session())
        if not self.run or "input" in self or not (scope.is_in_script_or_body or scope.is_in_gate):
            return function(input)
        with closing(SharedSession(os.environ, warn, self.run, self.store.path)) as shared:
            return flow.called(RecordedFunction(with_json_result, name, once=once).invoked((input,), {}), shared)

    def embed(self, texts: Sequence[str]) -> list[list[float]]:
        """Each text's vector of length 1, by the local model that `recall` uses. It is no recorded call."""
        from activegraph_cli.recall.recall import encoder_for

        encoder = encoder_for(self._session().settings)
        return [encoder.vector(text).tolist() for text in texts]

    def _session(self) -> Session:
        return Session(os.environ, Caller(), self.store.path)


_pack_in = cache(in_folder)


def _copy_of_context(given: dict[str, Any], store: Store, run: str, settings: dict[str, Any], folder: str) -> Context:
    return Context(given, store, run, settings, folder, _pack_in(folder))
