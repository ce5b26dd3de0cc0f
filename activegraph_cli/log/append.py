"""Appending drafts to a run. Whatever depends on the run's state is decided here, inside the write transaction."""

from __future__ import annotations

from activegraph_cli.errors import HeldError, InvalidError, MovedError, NotFoundError
from activegraph_cli.hashing import sha3
from activegraph_cli.jsontext import evaluate, parse
from activegraph_cli.log.batch_names import NameBook
from activegraph_cli.log.model import CHAIN_START, LABEL_FIELDS, OBJECT_FIELDS, RESPONSES, STEP_KEY_PREFIX, not_live
from activegraph_cli.log.objects import ObjectIndex

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterable

    from activegraph_cli.log.draft import Draft
    from activegraph_cli.log.interface import Log, Writer
    from activegraph_cli.log.model import Event, Run
    from activegraph_cli.log.spool import Spool

    # A condition for an append: the lineage has no event of these types after this seq. No types means any type.
    Premise = tuple[int, Collection[str]]

_MAX_WARNINGS = 20
_FRAME_KIND = ""
_ID_FIELDS = {"object": "id", "frame": "frame"}
_NO_IDS: dict[str, str] = {}


class Receipt:
    """What an append wrote. `seq` and the fields after it describe its last draft."""

    count = repeats = 0
    first_seq: int | None = None
    last_seq: int | None = None
    seq: int | None = None
    hash: bytes | None = None
    req_hash: bytes | None = None
    id: str | None = None
    # The proposal that was stored in the place of the drafts.
    held: str | None = None

    def require_applied(self, run_id: str) -> Receipt:
        if self.held:
            result: dict[str, object] = {"run": run_id, "patch": self.held, "seq": self.seq, "status": "pending"}
            hint = f"`active-graph approve --run {run_id} {self.held} --by NAME` applies it"
            raise HeldError(f"the change is held as {self.held}, and needs approval", hint=hint, result=result)
        return self

    def add(self, later: Receipt) -> None:
        self.count += later.count
        self.repeats += later.repeats
        self.first_seq = self.first_seq or later.first_seq
        self.last_seq = later.last_seq or self.last_seq


class Appender:
    """The writer of spools to one run, each all or nothing. A batch's names carry over from one spool to the next."""

    def __init__(self, log: Log, run: Run, folder: str, chain: bool, warn: Callable[[str], None]) -> None:
        self._log = log
        self._run = run
        self._starts_chain = chain
        self._warn = warn
        self._names = NameBook(folder)
        self._objects: ObjectIndex | None = None
        # A resumed script finds its events by their keys, in a fork too.
        self.inherits_keys = False

    def append(
        self,
        spool: Spool,
        durable: bool = True,
        closing: Callable[[Receipt], Draft] | None = None,
        premises: Iterable[Premise] = (),
    ) -> Receipt:
        """Store a spool.

        `closing` makes one more draft, of a built-in type, from the receipt for the spool's drafts.
        """
        placing = self.placing(spool, closing, premises)
        self._log.write(self._run, spool.types, spool.actors, placing.work, durable, spool.count == 1 and not closing)
        self._objects = placing.objects
        return placing.concluded(self._warn)

    def placing(
        self, drafts: Iterable[Draft], closing: Callable[[Receipt], Draft] | None, premises: Iterable[Premise]
    ) -> Placing:
        how = (self._run, self._names, self._starts_chain, self.inherits_keys)
        earlier, self._objects = self._objects, None
        return Placing(*how, drafts, closing, premises, earlier)

    def dry_run(self, writer: Writer, drafts: Iterable[Draft]) -> None:
        """Give `writer` what an append would. The names that this defines are defined again by the real one."""
        Placing(self._run, self._names, False, self.inherits_keys, (draft.copy() for draft in drafts)).work(writer)


class Placing:
    """One append, whose `work` gives each draft its seq, its ids and its hashes, inside the write transaction."""

    def __init__(
        self,
        run: Run,
        names: NameBook,
        starts_chain: bool,
        inherits_keys: bool,
        drafts: Iterable[Draft],
        closing: Callable[[Receipt], Draft] | None = None,
        premises: Iterable[Premise] = (),
        earlier: ObjectIndex | None = None,
    ) -> None:
        self._run = run
        self._names = names
        self._starts_chain = starts_chain
        self._inherits_keys = inherits_keys
        self._drafts = drafts
        self._closing = closing
        self._premises = premises
        self._earlier = earlier

    def work(self, writer: Writer) -> None:
        for seq, types in self._premises:
            if writer.has_any(types, seq) if types else writer.last_seq > seq:
                raise MovedError(f"run {self._run.id} kept changing while this write was judged", hint="try again")
        self.receipt, self._warnings, self._warning_count = Receipt(), list[str](), 0
        self._writer, self._seq = writer, writer.last_seq
        self.objects, self._earlier = ObjectIndex(writer, self._earlier), None
        self._chain = writer.chain or (CHAIN_START if self._starts_chain else None)
        self._place(self._drafts)
        if self._closing:
            self._place([self._closing(self.receipt)])
        self.objects.seq = self._seq

    def concluded(self, warn: Callable[[str], None]) -> Receipt:
        """Warnings wait until the lock is released, since writing to a full stderr pipe would block."""
        for warning in self._warnings:
            warn(warning)
        if self._warning_count > _MAX_WARNINGS:
            warn(f"and {self._warning_count - _MAX_WARNINGS} more warnings")
        return self.receipt

    def _place(self, drafts: Iterable[Draft]) -> None:
        writer, receipt = self._writer, self.receipt
        for draft in drafts:
            try:
                if draft.ids and draft.line and "$" in "".join(draft.ids.values()):
                    self._resolve_ids(draft, draft.ids)
                first = draft.idem and writer.seq_of_idem(draft.idem, self._inherits_keys)
                if first and draft.verbatim:  # a fork and its parent both used the key; the digest ends it at the space
                    draft.idem, first = f"{draft.idem} {self._seq + 1}", None
                if first:
                    self._repeat(draft, writer.event(first))
                elif writer.status != "live":
                    raise not_live(self._run, writer.status)
                else:
                    self._write(draft)
            except InvalidError as error:
                raise error.on_line(draft.line) if draft.line and writer.status == "live" else error from None
            if draft.name and receipt.seq:
                self._names.put(draft.name, receipt.seq, receipt.id)

    def _write(self, draft: Draft) -> None:
        receipt, type, seq, cause = self.receipt, draft.type, self._seq + 1, draft.caused_by
        if isinstance(cause, str):
            cause = self._named(cause)[0]
        if cause and cause >= seq:
            raise InvalidError(f"caused_by must be an earlier seq, not {cause}: this event would be seq {seq}")
        payload, receipt.id, index_entry = self._identify(draft)
        digest = req_hash = None
        if type in LABEL_FIELDS:
            digest = sha3(payload.encode())
            if type in RESPONSES:
                req_hash = draft.req_hash or (self._writer.hash_at(cause) if cause else None)
        if draft.verbatim:
            self._chain, req_hash = draft.verbatim[1], draft.req_hash
        elif self._chain:
            self._chain = sha3(self._chain + (digest or sha3(payload.encode())))
        self._writer.add(seq, draft, cause, payload, digest, req_hash, self._chain, index_entry)
        self._seq = receipt.seq = receipt.last_seq = seq
        receipt.first_seq = receipt.first_seq or seq
        receipt.count += 1
        receipt.hash, receipt.req_hash = digest, req_hash

    def _identify(self, draft: Draft) -> tuple[str, str | None, tuple[str, int] | None]:
        """The payload with any minted id, the id that the event is about, and its place in the id index."""
        type, payload, ids = draft.type, draft.payload, draft.ids or _NO_IDS
        if type == "object.created":
            if ids:
                return payload, ids["id"], self.objects.claim(ids["id"])
            if draft.verbatim:
                return payload, None, None
            minted, entry = self.objects.mint(draft.label or "")
            return f'{payload[:-1]},"id":"{minted}"}}', minted, entry
        if type in OBJECT_FIELDS:
            place = None
            for object_id in ids.values():
                effective, place = self.objects.touch(object_id, type)
                if not effective:
                    self._note(draft, f"{type} names {object_id}, which does not exist")
            return payload, ids.get("id"), place
        if type == "frame.opened" and draft.verbatim and draft.label:
            return payload, None, (_FRAME_KIND, max(int(draft.label[1:]), 1))
        if type in ("frame.opened", "frame.closed") and not draft.verbatim:
            for frame in ids.values():
                self._require_open(frame)
            if type == "frame.opened":
                _, entry = self.objects.mint(_FRAME_KIND)
                return f'{payload[:-1]}{"," if ids else ""}"frame":"f{entry[1]}"}}', f"f{entry[1]}", entry
        return payload, None, None

    def _require_open(self, frame: str) -> None:
        opened = self._writer.newest_indexed(_FRAME_KIND, int(frame[1:]))
        if opened is None or frame[1] == "0":
            raise NotFoundError(f"run {self._run.id} has no frame {frame}")
        for closing in self._writer.read(opened[0], ("frame.closed",)):
            if dict(parse(closing.payload)).get("frame") == frame:
                raise InvalidError(f"frame {frame} was closed at seq {closing.seq}")

    def _resolve_ids(self, draft: Draft, ids: dict[str, str]) -> None:
        for field, reference in ids.items():
            if reference[0] == "$":
                ids[field] = self._named(reference)[1] or reference
                draft.payload = evaluate("SELECT json_set(?, ?, ?)", draft.payload, f"$.{field}", ids[field])[0]

    def _named(self, reference: str) -> tuple[int, str | None]:
        found = self._names.get(reference)
        assert found, "the batch reader lets only defined names through"
        return found

    def _repeat(self, draft: Draft, first: Event) -> None:
        from activegraph_cli.jsontext.compare import same_value

        receipt, stored = self.receipt, first.payload
        receipt.seq, receipt.hash, receipt.req_hash = first.seq, first.hash, first.req_hash
        receipt.id = dict(parse(stored)).get(_ID_FIELDS.get(first.type.partition(".")[0]))
        if (draft.idem or "").startswith(STEP_KEY_PREFIX):  # a resumed script is told what it was told before
            receipt.count += 1
            receipt.first_seq, receipt.last_seq = receipt.first_seq or first.seq, max(receipt.last_seq or 0, first.seq)
            return
        receipt.repeats += 1
        if first.type == "object.created" and not draft.ids:
            stored = evaluate("SELECT json_remove(?, '$.id')", stored)[0]
        if first.type != draft.type or not same_value(stored, draft.payload):
            self._note(draft, f"idem key {draft.idem} was used for other content at seq {first.seq}, which stands")

    def _note(self, draft: Draft, warning: str) -> None:
        if draft.verbatim:
            return
        self._warning_count += 1
        if self._warning_count <= _MAX_WARNINGS:
            self._warnings.append(f"line {draft.line}: {warning}" if draft.line else warning)
