"""A chat request that has come to the gateway, and the body that is sent for it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from activegraph_cli.jsontext import JsonError, Pairs, check_depth, dumps, parse
from activegraph_cli.log.packing import MAX_DEPTH
from activegraph_cli.loops.lines import extended, instructions_in, lines_to, stretches, turns_in
from activegraph_cli.loops.recorded import link_in

if TYPE_CHECKING:
    from activegraph_cli.llm.api import Api


class Chat:
    """`stretches`, `instructions`, `link` and `digest` are as the agent sent it. The rest is what is to be sent.

    One that `is_linked` does not repeat the answer that it goes on from, and names it by its `link`.
    """

    def __init__(self, api: Api, body: Pairs) -> None:
        self.api = api
        self.fields: dict[str, Any] = dict(body)
        self.turns = turns_in(api, self.fields)
        last = extended(None, self.turns, api)
        self.stretches = stretches(lines_to(last))
        self.instructions = instructions_in(api, self.fields, last)
        results = self.stretches[0].results
        self.link = link_in(api, self.fields) or (results[0].id if results else "")
        self.digest = (last.digest if last else b"") + self.link.encode(errors="replace")
        self.is_linked = bool(self.link)
        self._as_sent = dict(self.fields), list(self.turns)

    @classmethod
    def read(cls, api: Api, text: str) -> Chat | None:
        try:
            body = parse(text)
            check_depth(body, text, MAX_DEPTH - 2)
        except JsonError:
            return None
        return cls(api, body) if isinstance(body, Pairs) else None

    @property
    def body(self) -> str | None:
        """The text to send, or None if that is the agent's own."""
        fields, turns = self._as_sent
        if self.turns != turns:
            return dumps(self.fields | {self.api.turn_fields[0]: self.turns})
        return None if self.fields == fields else dumps(self.fields)
