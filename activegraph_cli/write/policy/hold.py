"""Holding a write for approval. It is stored as one proposal, however often it is sent."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from activegraph_cli.errors import UnauthorizedError
from activegraph_cli.hashing import sha3
from activegraph_cli.jsontext import Raw, dumps, member_texts, parse
from activegraph_cli.log.append import Receipt
from activegraph_cli.log.draft import Draft
from activegraph_cli.log.dry_run import DryRun
from activegraph_cli.log.marks import MASKS, Marks
from activegraph_cli.log.model import PROPOSED, STEP_KEY_PREFIX
from activegraph_cli.log.spool import Spool
from activegraph_cli.write.policy.patches import HeldLines, applied_count, next_id, patches_of

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from activegraph_cli.log.append import Appender, Premise
    from activegraph_cli.log.dry_run import Placed
    from activegraph_cli.log.interface import Writer
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session
    from activegraph_cli.write.policy.patches import Patch


class Hold:
    """One write that may need approval: it finds an earlier proposal of the same write, or stores a new one."""

    def __init__(self, session: Session, run: Run, appender: Appender, spool: Spool, head: int) -> None:
        self._session = session
        self._events = session.log.events
        self._run = run
        self._appender = appender
        self._spool = spool
        self._head = head

    def earlier_outcome(self, stored: Writer) -> Receipt | None:
        """The receipt of this same write, if a script's step or its idem keys show that it was held before.

        Raises if that patch was rejected. None means that the write should be judged as usual.
        """
        key, patch = self._earlier(stored)
        if key is None or patch is None:
            return None
        is_step = key.startswith(STEP_KEY_PREFIX)
        # A script that settles the patch itself has to be told again that it is held.
        if patch.settlement is None or (is_step and patch.was_settled_by_script):
            return _held_as(patch.id, patch.proposal.seq)
        if patch.status == "rejected":
            raise _rejection(patch)
        if not is_step:  # the append will recognise its events by their idem keys
            return None
        receipt, first = Receipt(), patch.settlement.seq + 1
        receipt.count = applied_count(patch.settlement)
        last = self._events.at(self._run, first + receipt.count - 1)
        receipt.first_seq, receipt.last_seq, receipt.seq = first, last.seq, last.seq
        receipt.hash, receipt.req_hash, receipt.id = last.hash, last.req_hash, dict(parse(last.payload)).get("id")
        return receipt

    def is_granted(self) -> bool:
        """Whether the call has an approval that no call has used."""
        patch = self._patch_of_call
        if patch is None or patch.settlement is None:
            return False
        if patch.status == "rejected":
            raise _rejection(patch)
        later = self._events.read(self._run, patch.settlement.seq, types=("tool.requested",))
        return not any(patch.is_for_call(event.payload) for event in later)

    def propose(
        self,
        reason: str,
        is_call: bool,
        durable: bool,
        closing: Callable[[Receipt], Draft] | None,
        premises: list[Premise],
    ) -> Receipt:
        """Store the write as a `patch.proposed`, and return a receipt that says it is held."""
        if is_call and (waiting := self._patch_of_call) and waiting.settlement is None:
            return _held_as(waiting.id, waiting.proposal.seq)
        stored, held = self._session.log.preview(self._run), HeldLines(self._head, self._session.settings)
        graph, base = self._session.projection.graph(self._run, self._head), dict[str, int]()

        def see(placed: Placed) -> None:
            if placed.draft.type != PROPOSED:
                held.add(placed)
                base.update(
                    {node.id: node.version for node in map(graph.node, (placed.draft.ids or {}).values()) if node}
                )

        self._appender.dry_run(DryRun(stored, see), self._spool)
        patch_id, author = next_id(self._events, self._run), str(held.lines[0]["actor"])
        payload: dict[str, object] = {"patch": patch_id, "author": author, "reason": reason, "base": base}
        if PROPOSED in self._spool.types:
            payload["asked"] = True
        if is_call:
            payload["call"] = self._request_hash
            request = next(self._drafts())
            if masks := Marks(request.type, request.ctx).json(MASKS):
                payload["masks"] = Raw(masks)
            held.lines[0].pop("ctx", None)  # it names the attempt, and the call will be made by another
        proposal = Draft(PROPOSED, dumps(payload | {"events": held.lines}), author, held.cause)
        proposal.idem = None if is_call or closing else self._earlier(stored)[0]

        def close(receipt: Receipt) -> Draft:
            assert closing
            receipt.held = patch_id
            return closing(receipt)

        receipt = self._appender.append(
            Spool(self._spool.folder, [proposal]), durable or is_call, closing and close, premises
        )
        receipt.held = patch_id
        return receipt

    def _earlier(self, stored: Writer) -> tuple[str | None, Patch | None]:
        """The idem key for this write's proposal, and the earlier patch with that key, if there is one.

        A patch that was rejected as a conflict does not count, so that the write can be proposed again.
        """
        key = self._key()
        while key and (seq := stored.seq_of_idem(key, self._appender.inherits_keys)):
            patch_id = parse(member_texts(self._events.at(self._run, seq).payload).get("patch", '""'))
            patch = self._patches.get(patch_id)
            if patch is None or "conflict" not in patch.outcome:
                return key, patch
            key += f":{patch_id}"
        return key, None

    def _key(self) -> str | None:
        """A key that identifies the write: from its script's step, or from its idem keys if every event has one."""
        digest: bytes | None = b""
        for draft in self._drafts():
            if draft.idem and draft.idem.startswith(STEP_KEY_PREFIX):
                return f"{draft.idem}:held"
            if not draft.idem:
                return None
            digest = sha3((digest or b"") + draft.idem.encode())
        return f"held:{digest.hex()[:32]}" if digest else None

    def _drafts(self) -> Iterator[Draft]:
        return (draft for draft in self._spool if draft.type != PROPOSED)

    @cached_property
    def _patches(self) -> dict[str, Patch]:
        return patches_of(self._events, self._run)

    @cached_property
    def _request_hash(self) -> bytes:
        return sha3(next(self._drafts()).payload.encode())

    @property
    def _patch_of_call(self) -> Patch | None:
        request, patches = next(self._drafts()).payload, reversed(self._patches.values())
        return next((patch for patch in patches if patch.is_call and patch.is_for_call(request)), None)


def _held_as(patch_id: str, seq: int) -> Receipt:
    receipt = Receipt()
    receipt.held, receipt.seq = patch_id, seq
    return receipt


def _rejection(patch: Patch) -> UnauthorizedError:
    reason = parse(patch.outcome.get("reason", '""'))
    return UnauthorizedError(f"this was held as {patch.id}, which was rejected" + (f": {reason}" if reason else ""))
