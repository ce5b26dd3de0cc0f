"""Pairing a replay's events with a recording's, as a diff pairs lines, and naming what is left over.

Events are paired by content, since seqs and new objects' ids depend on timing.
"""

from __future__ import annotations

import re
from collections import defaultdict, deque
from difflib import SequenceMatcher
from functools import cached_property
from itertools import islice, pairwise
from typing import TYPE_CHECKING

from activegraph_cli.check.divergence import Divergence
from activegraph_cli.check.order import Order, is_unchanged
from activegraph_cli.jsontext import Pairs, fields_in, parse
from activegraph_cli.jsontext.access import items_at
from activegraph_cli.jsontext.paths import fingerprint
from activegraph_cli.jsontext.words import common_start
from activegraph_cli.llm.message import TOOL_RESULT, message_in
from activegraph_cli.log.calls import Request
from activegraph_cli.log.model import APPLIED, PROPOSED, REJECTED, REQUESTS, RESPONSES, VALUE
from activegraph_cli.steps.align import Difference, counterpart, first_difference
from activegraph_cli.steps.inherited_input import read_for, with_input
from activegraph_cli.steps.redraft import is_packed_request, renamed

if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.check.effective_run import EffectiveRun, Step
    from activegraph_cli.check.replay import Replay
    from activegraph_cli.steps.identity import Identity

# The fields that the runtime numbers, and so do not count.
_NUMBERED = {"object.created": "id", "frame.opened": "frame", APPLIED: "patch", REJECTED: "patch"}
# Aligning takes time by the square of the number of steps, and choosing a counterpart by the number of candidates.
_MAX_ALIGNED = 3000
_MAX_CANDIDATES = 50
# Later differences mostly follow from the first, and wording one takes time.
_MAX_WORDED = 100
_MAX_UNPACKED = 10
_IN_A_TURN = re.compile(r"\$\.body\.(\w+)\[(\d+)\]")


class RunComparison:
    """A recording held against its replay.

    `twins` maps the replay's seqs to the recording's steps, in the replay's order. `renamed` maps the ids that differ
    back to the recorded ones. What the replay was fed is not compared, and `compared` counts the rest.
    """

    def __init__(self, recorded: EffectiveRun, replayed: EffectiveRun, identity: Identity, replay: Replay) -> None:
        self.twins: dict[int, Step] = {}
        self.renamed: dict[str, str] = {}
        self._recorded = recorded
        self._replayed = replayed
        self._identity = identity
        self._fed = replay.fed
        self._given = replay.excused.union(step.event.seq for step in replay.fed.values())
        self._refusals = replay.refusals
        self._served = replay.attempt.served()
        self._pair()
        self.compared = sum(
            seq not in self._fed and twin.event is not recorded.ending for seq, twin in self.twins.items()
        )

    @cached_property
    def order(self) -> Order:
        return Order(self._recorded, self._replayed, self.twins)

    def divergences(self, any_order: bool) -> list[Divergence]:
        """All that differs, the earliest first."""
        found = [*self._unpaired(), *self._other_causes()]
        for late, early in () if any_order or is_unchanged(self._recorded, self.twins) else self.order.moved():
            found.append(Divergence.at(late.event.seq, "moved", late, "$", _shown(late), _shown(early)))
        failures = {
            self._fire_key(step): fields_in(step.event.payload).get("error")
            for step in self._replayed.steps
            if step.event.type == "behavior.completed"
        }
        for divergence in found:
            divergence.error = failures.get(divergence.fire_key or "") or self._refusals.get(divergence.seq)
        # A script stops at a call that it is refused. So at one seq that call comes before the steps that are missing.
        return sorted(found, key=lambda divergence: (divergence.seq, divergence.kind == "missing"))

    def _pair(self) -> None:
        """Fill `twins`: each step of the replay gets the first recorded one that has the same content."""
        calls, own = self._recorded.history.calls, list(self._own(self._recorded, self._given))
        # A call that --fresh made again is served in the place of the one that it renewed.
        unpaired = deque(sorted(own, key=lambda step: getattr(calls.get(step.event.seq), "place", step.event.seq)))
        later = self._pair_unchanged(unpaired)
        old = [(self._name(step, step.fire_key, self._value(step, self._recorded)), step) for step in unpaired]
        waiting: dict[bytes, deque[Step]] = defaultdict(deque)
        # Of identical requests, the replay's twin is the one whose answer it was served.
        reserved = dict.fromkeys(self._served.values(), b"")
        for name, step in old:
            if step.event.seq in reserved:
                reserved[step.event.seq] = name
            else:
                waiting[name].append(step)
        old.sort(key=lambda pair: pair[1].event.seq)
        new = []
        for step in later:
            twin = self._fed.get(step.event.seq)
            if not (twin or _is_response(self._replayed, step)):
                new.append((name := self._name(step, self._fire_key(step), self._new_value(step)), step))
                if reserved.get(served := self._served.get(step.event.seq, 0)) == name:
                    twin = self._recorded.all[served - 1]
                elif waiting[name]:
                    twin = waiting[name].popleft()
            if twin:
                self._note_twin(step, twin)
        if any(waiting.values()) or any(step.event.seq not in self.twins for _, step in new):
            self._align([pair for pair in old if not pair[1].firing], [pair for pair in new if not pair[1].firing])
        self._pair_responses()
        if any(one > other for one, other in pairwise(self.twins)):
            self.twins = dict(sorted(self.twins.items()))

    def _pair_unchanged(self, unpaired: deque[Step]) -> list[Step]:
        """Pair steps for as long as they have the very same text, which spares parsing them. Returns the later ones."""
        for n, step in enumerate(self._replayed.steps):
            if twin := self._fed.get(step.event.seq):
                self._note_twin(step, twin)
            elif not _is_response(self._replayed, step):
                old = unpaired[0] if unpaired and not self.renamed else None
                if not old or _text(step, self._fire_key(step)) != _text(old, old.fire_key):
                    return self._replayed.steps[n:]
                if self._served.get(step.event.seq, old.event.seq) != old.event.seq:
                    return self._replayed.steps[n:]
                self.twins[step.event.seq] = unpaired.popleft()
        return []

    def _own(self, run: EffectiveRun, given: set[int]) -> Iterator[Step]:
        return (step for step in run.steps if step.event.seq not in given and not _is_response(run, step))

    def _align(self, old: list[tuple[bytes, Step]], new: list[tuple[bytes, Step]]) -> None:
        """Of several identical steps, pair those that are in the same place, and not simply the first ones."""
        names = [[name for name, _ in side] for side in (old, new)]
        start = common_start(*names)
        end = common_start(*(side[start:][::-1] for side in names))
        middles = [side[start : len(side) - end] for side in names]
        if max(map(len, middles)) > _MAX_ALIGNED:
            return
        blocks = SequenceMatcher(None, middles[0], middles[1], autojunk=False).get_matching_blocks()
        pairs = {start + j + n: start + i + n for i, j, size in blocks for n in range(size)}
        pairs |= {n: n for n in range(start)} | {len(new) - n: len(old) - n for n in range(1, end + 1)}
        spare: dict[bytes, deque[int]] = defaultdict(deque)
        for n in sorted(set(range(len(old))) - set(pairs.values())):
            spare[old[n][0]].append(n)
        for n, (name, step) in enumerate(new):
            place = pairs.get(n, spare[name].popleft() if n not in pairs and spare[name] else None)
            # Calls and creations keep their first twins, since the replay gave them those twins' answers and ids.
            if step.event.type not in (*REQUESTS, "object.created"):
                self.twins.pop(step.event.seq, None)
                if place is not None:
                    self.twins[step.event.seq] = old[place][1]

    def _pair_responses(self) -> None:
        for call in self._replayed.calls:
            twin = self.twins.get(call.seq)
            old = self._recorded.history.calls.get(twin.event.seq) if twin else None
            if old and old.response_seq and call.response_seq and call.response_seq not in self.twins:
                answers = self._recorded.all[old.response_seq - 1], self._replayed.all[call.response_seq - 1]
                if answers[0].event.payload == answers[1].event.payload:
                    self.twins[call.response_seq] = answers[0]

    def _note_twin(self, step: Step, twin: Step) -> None:
        self.twins[step.event.seq] = twin
        if step.event.type == "object.created" and step.event.payload != twin.event.payload:
            new, old = (fields_in(event.payload).get("id") for event in (step.event, twin.event))
            if new != old and isinstance(new, str) and isinstance(old, str):
                self.renamed[new] = old

    def _name(self, step: Step, fire_key: str, value: object) -> bytes:
        return fingerprint([fire_key, step.event.type, step.event.actor, value])

    def _value(self, step: Step, run: EffectiveRun, is_whole: bool = False) -> object:
        """What counts of a payload. Of a packed request it is only a hash, unless `is_whole`."""
        type, payload = step.event.type, step.event.payload
        if step.firing and type in ("behavior.started", "behavior.completed"):
            return Pairs(pair for pair in parse(payload) if pair[0] in ("behavior", "ok"))
        if type in ("pack.enabled", "pack.disabled"):  # what a new version changes shows in the other events
            return self._identity.masked(Pairs(pair for pair in parse(payload) if pair[0] in ("name", "given")))
        if type == PROPOSED:
            return self._identity.of_proposal(payload)
        if type in REQUESTS:
            request = Request(payload, run.values)
            if (call := run.history.calls.get(step.event.seq)) and call.has_input:
                request = with_input(request, read_for(run.event(call.response_seq).payload))
            if request.kind.is_packed and not is_whole:
                return self._identity.of_call_in_check(request).hex()
            return self._identity.what_counts_in_request(request)
        value = self._identity.what_counts(payload)
        assert isinstance(value, Pairs)
        return Pairs(pair for pair in value if pair[0] != _NUMBERED[type]) if type in _NUMBERED else value

    def _new_value(self, step: Step, is_whole: bool = False) -> object:
        value = self._value(step, self._replayed, is_whole)
        # Ids in a call are left as they are, since it was served only if it has the recorded text.
        is_call = step.event.type in (*REQUESTS, *RESPONSES)
        return renamed(value, self.renamed) if self.renamed and not is_call else value

    def _fire_key(self, step: Step) -> str:
        """The fire key of a step of the replay, with the recording's seqs and ids in it."""

        def recorded(part: str) -> str:
            twin = self.twins.get(int(part[1:])) if part[:1] == "@" and part[1:].isdecimal() else None
            return f"@{twin.event.seq}" if twin else self.renamed.get(part, part)

        return "|".join(map(recorded, step.fire_key.split("|"))) if step.firing else ""

    def _unpaired(self) -> Iterator[Divergence]:
        """The steps that have no twin, as changed, extra or missing."""
        paired = self._given
        paired.update((twin.event.seq for twin in self.twins.values()), self._recorded.optional)
        missing = _Missing(self._recorded, self._replayed, paired)
        place, count = 2, 0
        for step in self._replayed.steps:
            if twin := self.twins.get(step.event.seq):
                place = twin.event.seq + 1
            elif not _is_response(self._replayed, step) or step.event.caused_by in self.twins:
                count += 1
                if old := missing.take_counterpart(step, self._fire_key(step), place):
                    place = old.event.seq + 1
                    yield self._changed(old, step, is_worded=count <= _most_worded(step))
                else:
                    yield Divergence.at(
                        place, "extra", step, actual=_shown(step, self._replayed if count <= _MAX_UNPACKED else None)
                    )
        for n, old in enumerate(missing.left()):
            if not _is_response(self._recorded, old) or old.event.caused_by in paired:
                yield Divergence.at(
                    old.event.seq, "missing", old, expected=_shown(old, self._recorded if n < _MAX_UNPACKED else None)
                )

    def _changed(self, old: Step, new: Step, is_worded: bool) -> Divergence:
        seq = old.event.seq
        if old.event.type != new.event.type:
            return Divergence.at(seq, "changed", old, "type", old.event.type, new.event.type)
        if not is_worded:
            return Divergence.at(seq, "changed", old)
        was, now = self._value(old, self._recorded, is_whole=True), self._new_value(new, is_whole=True)
        change = first_difference(was, now) or Difference("actor", old.event.actor, new.event.actor, [])
        found = Divergence.at(seq, "changed", old)
        found.show(change)
        found.is_in_tool_result = _is_in_tool_result(was, change.path)
        return found

    def _other_causes(self) -> Iterator[Divergence]:
        """The steps that have their twin's content, and another cause."""
        for event, firing in self._replayed.steps:
            twin = self.twins.get(event.seq)
            if twin is None or event.seq in self._fed or twin.event.caused_by in self._recorded.ignored:
                continue
            cause = self.twins.get(event.caused_by or 0)
            is_runtimes = event.type in RESPONSES or (firing and event.type == "behavior.started")
            if is_runtimes or (event.caused_by and not cause):
                continue
            if (actual := cause and cause.event.seq) != twin.event.caused_by:
                yield Divergence.at(twin.event.seq, "changed", twin, "caused_by", twin.event.caused_by, actual)


class _Missing:
    """The recorded steps that have no twin, among which a step that has changed finds its counterpart."""

    def __init__(self, recorded: EffectiveRun, replayed: EffectiveRun, paired: set[int]) -> None:
        self._recorded = recorded
        self._replayed = replayed
        self._choices = 0
        self._steps = {step.event.seq: step for step in recorded.steps if step.event.seq not in paired}
        self._alike: dict[tuple[str, str], dict[int, Step]] = defaultdict(dict)
        for seq, step in self._steps.items():
            self._alike[step.fire_key, step.event.type][seq] = step

    def left(self) -> list[Step]:
        return list(self._steps.values())

    def take_counterpart(self, new: Step, fire_key: str, place: int) -> Step | None:
        """The most similar step of the same kind, or else the one in its place if only its name has changed."""
        while place <= len(self._recorded.all) and self._recorded.event(place).type == VALUE:
            place += 1
        alike = islice(self._alike[fire_key, new.event.type].values(), _MAX_CANDIDATES)
        old = self._most_similar([step for step in alike if _kind(step) == _kind(new)], new, place)
        other = self._steps.get(place)
        if old is None and other and other.fire_key == fire_key and _differs_only_in_kind(other, new):
            old = other
        if old:
            del self._steps[old.event.seq], self._alike[fire_key, old.event.type][old.event.seq]
        return old

    def _most_similar(self, candidates: list[Step], new: Step, place: int) -> Step | None:
        """The candidate that is most like the new step. A tie goes to the one in the new step's place.

        Comparing takes time, so after many choices the place alone decides.
        """
        candidates.sort(key=lambda step: step.event.seq != place)
        self._choices += 1
        if len(candidates) < 2 or self._choices > _most_worded(new):
            return next(iter(candidates), None)
        values = [_shown(step, self._recorded) for step in candidates[: _most_worded(new)]]
        return candidates[counterpart(_shown(new, self._replayed), values)]


def _text(step: Step, fire_key: str) -> tuple[str, ...]:
    return fire_key, step.event.type, step.event.actor, step.event.payload


def _most_worded(step: Step) -> int:
    """How many differences in such steps are looked at closely. A packed request has to be unpacked for that."""
    return _MAX_UNPACKED if is_packed_request(step.event) else _MAX_WORDED


def _kind(step: Step) -> object:
    """The tool or the model of a call, or the kind of a new object."""
    event = step.event
    return fields_in(event.payload).get("kind") if event.type == "object.created" else event.tool or event.model


def _differs_only_in_kind(old: Step, new: Step) -> bool:
    if old.event.type.startswith(("run.", "behavior.")):
        return False
    one, other = ({**fields_in(step.event.payload), "name": 0, "model": 0, "kind": 0, "id": 0} for step in (old, new))
    return one == other


def _is_in_tool_result(request: object, path: str) -> bool:
    """Whether a place in a request through the gateway is within a turn that has results."""
    place = _IN_A_TURN.match(path)
    turns = items_at(request, "body", place[1])[int(place[2]) :] if place else []
    return bool(turns and message_in(turns[0]).of_type(TOOL_RESULT))


def _is_response(run: EffectiveRun, step: Step) -> bool:
    """Whether it answers a call of the runtime's, and so goes with that call. A caller may emit responses too."""
    call = run.history.calls.get(step.event.caused_by or 0) if step.event.type in RESPONSES else None
    return call is not None and call.response_seq == step.event.seq


def _shown(step: Step, run: EffectiveRun | None = None) -> object:
    """A step for a message. With its run, a packed request is shown whole."""
    if run and step.event.type in REQUESTS:
        return parse(Request(step.event.payload, run.values).whole)
    return step.fire_key if step.fire_key and step.event.type == "behavior.started" else parse(step.event.payload)
