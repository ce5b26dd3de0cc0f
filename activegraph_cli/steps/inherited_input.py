"""The input that a call's command inherits, as a part of its identity.

That is standard input, and each descriptor that the command names, as `<(…)` has it do. How much of these belongs to
the call is known only once the command has run. So what it read is in the response: as `input`, and as `input_1` for
the first of the others. Each has `ended` if there was no more.
"""

from __future__ import annotations

from activegraph_cli.jsontext import Pairs, dumps, fields_in, member_texts, parse
from activegraph_cli.log.calls import Request

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, TypeAlias

    from activegraph_cli.steps.identity import Identity
    from activegraph_cli.steps.input_source import InputSource

    # What a command read, by the names of the response's fields.
    Read: TypeAlias = dict[str, dict[str, Any]]


class InheritedInput:
    """Today's input from all of a call's `sources`."""

    def __init__(self, sources: list[InputSource]) -> None:
        self.sources = sources
        # What the first recorded call with other input read, and what it would read today.
        self.mismatched: tuple[Read, Read] | None = None
        # Today's input, as far as a recorded call was found to have read the same.
        self.matched: Read = {}

    @property
    def is_fed(self) -> bool:
        return any(source.incoming.is_fed() for source in self.sources)

    def is_used_up(self, read: Read) -> bool:
        """Whether an earlier call of this script read this from the script's own stream, which has moved on since."""
        shared = (source.incoming for source in self.sources if source.field in read)
        return any(incoming.is_parents_input() and not incoming.is_file() for incoming in shared)

    def matches(self, read: Read, identity: Identity) -> bool:
        """Whether a command that read this would read the same today, as far as that can be known."""
        recorded, today = {}, {}
        for source in self.sources:
            if source.field in read and (found := source.in_place_of(read[source.field])):
                recorded[source.field], today[source.field] = read[source.field], found
        if not today:
            return True
        if _are_alike(dumps(_shown(recorded)), dumps(_shown(today)), identity):
            self.matched = {name: recorded[name] | today[name] for name in today}
            return True
        self.mismatched = self.mismatched or (recorded, today)
        return False

    def waiting_texts(self) -> list[str]:
        """The start of each input that is meant for this call alone, as far as it has come."""
        own = (source for source in self.sources if not source.incoming.is_parents_input())
        return [source.waiting().decode(errors="replace") for source in own]

    def pass_over(self) -> None:
        """The call is served. Leave each input where its command left it."""
        for source in self.sources:
            if source.field in self.matched:
                source.pass_over(self.matched[source.field]["bytes"])

    def with_inputs(self, request: Request) -> tuple[Request, Request]:
        """For a message: the request with the input that was recorded, and with today's."""
        assert self.mismatched
        return with_input(request, self.mismatched[0]), with_input(request, self.mismatched[1])


def read_for(response: str) -> Read:
    """What the command of a response read."""
    if '"input' not in response:
        return {}
    return {name: fields_in(text) for name, text in member_texts(response).items() if is_input_field(name)}


def is_input_field(name: str) -> bool:
    return name.partition("_")[0] == "input"


def with_input(request: Request, read: Read) -> Request:
    """A request with what its command read as fields, as it is compared and shown."""
    return Request(dumps(Pairs([*parse(request.text), *_shown(read)])), request.values)


def _are_alike(recorded: str, today: str, identity: Identity) -> bool:
    """Input is data, so two tokens there differ if their digests do."""
    if "[REDACTED:" in today and not identity.is_exact:
        from activegraph_cli.redaction.markers import are_other_tokens

        if are_other_tokens(recorded, today):
            return False
    return identity.what_counts(recorded) == identity.what_counts(today)


def _shown(read: Read) -> Pairs:
    return Pairs((name, _content(described)) for name, described in read.items())


def _content(described: dict[str, Any]) -> object:
    return described["text"] if "text" in described else Pairs([("sha256", described.get("sha256"))])
