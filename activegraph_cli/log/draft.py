"""A draft is an event that has been checked and normalised, and only lacks its place in the log."""

from __future__ import annotations

from activegraph_cli import jsontext
from activegraph_cli.errors import InvalidError
from activegraph_cli.jsontext import JsonError, Number, Pairs, byte_length, evaluate
from activegraph_cli.log import marks, validate
from activegraph_cli.log.model import LABEL_FIELDS, OBJECT_FIELDS, RESPONSES
from activegraph_cli.redaction import in_json, may_hold_any

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from activegraph_cli.settings import Settings

MAX_CTX_BYTES = 4096
# Sums of these must stay within SQLite's integers.
_MAX_FIGURE = 1e15
_FIELDS_READ = {
    "object.created": ("kind", "id", "data"),
    "object.updated": ("id", "patch"),
    "object.replaced": ("id", "data"),
    "object.removed": ("id",),
    "relation.created": ("src", "kind", "dst", "data"),
    "relation.removed": ("src", "kind", "dst"),
    **{name: (field,) for name, field in LABEL_FIELDS.items()},
}


class Draft:
    """An event that is ready to be appended.

    `label` is a call's model or tool, or a new object's kind. `ids` maps payload fields to the ids in them.
    `caused_by` and the values of `ids` may be "$name", which stands for the earlier draft whose `name` that is.
    `verbatim` is the time and the chain of an imported event, to which the append adds nothing.
    """

    # In the order of the arguments.
    __slots__ = (  # noqa: RUF023
        "type",
        "payload",
        "actor",
        "caused_by",
        "ctx",
        "idem",
        "label",
        "ids",
        "req_hash",
        "name",
        "line",
        "verbatim",
    )

    def __init__(
        self,
        type: str,
        payload: str,
        actor: str = "runtime",
        caused_by: int | str | None = None,
        ctx: str | None = None,
        idem: str | None = None,
        label: str | None = None,
        ids: dict[str, str] | None = None,
        req_hash: bytes | None = None,
        name: str | None = None,
        line: int = 0,
        verbatim: tuple[int, bytes | None] | None = None,
    ) -> None:
        self.type = type
        self.payload = payload
        self.actor = actor
        self.caused_by = caused_by
        self.ctx = ctx
        self.idem = idem
        self.label = label
        self.ids = ids
        self.req_hash = req_hash
        self.name = name
        self.line = line
        self.verbatim = verbatim

    def copy(self) -> Draft:
        twin = Draft(*[getattr(self, name) for name in self.__slots__])
        twin.ids = self.ids and dict(self.ids)
        return twin


def max_input_chars(settings: Settings) -> int:
    """The limit on one value of the input: a payload, and room for the other fields of a batch line."""
    return settings.max_payload + (64 << 10)


def parse_json(text: str, field: str, expected: type = Pairs) -> tuple[Any, str]:
    """A strict JSON object (or array), parsed and as compact text."""
    try:
        value = jsontext.parse(text)
        if not isinstance(value, expected):
            raise validate.refuse(field, "a JSON object" if expected is Pairs else "a JSON array", text.strip())
        jsontext.check_depth(value, text)
    except JsonError as fault:
        place = ""
        if fault.position is not None:
            before = text[: fault.position].split("\n")
            place = f" at line {len(before)}, column {len(before[-1]) + 1}"
        raise InvalidError(f"{field}: invalid JSON: {fault.reason}{place}") from None
    return value, jsontext.compact(text)


def check_size(text: str, field: str, max_bytes: int, hint: str | None = None) -> None:
    if len(text) * 4 > max_bytes and (size := byte_length(text)) > max_bytes:
        raise InvalidError(f"{field} has {size} bytes; the limit is {max_bytes}", hint=hint)


def fields_of(pairs: Pairs, read: tuple[str, ...], prefix: str) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        refuse_repeats(pairs, read, prefix)
    return fields


def refuse_repeats(pairs: Pairs, read: tuple[str, ...], prefix: str) -> None:
    """Parsers disagree on which of two equal keys wins, so the keys in `read` must be unique."""
    keys = [key for key, _ in pairs]
    for name in read:
        if keys.count(name) > 1:
            raise InvalidError(f"{prefix}{name} is given twice")


def draft_from_text(
    settings: Settings,
    type: str,
    payload: str,
    actor: str | None = None,
    caused_by: int | None = None,
    ctx: str | None = None,
    idem: str | None = None,
) -> Draft:
    draft = new_draft(settings, type, *parse_json(payload, "payload"), actor, idem)
    draft.caused_by = caused_by or None
    if ctx is not None:
        set_ctx(settings, draft, *parse_json(ctx, "ctx"))
    return draft


def new_draft(
    settings: Settings, type: object, payload: Pairs, text: str, actor: object, idem: object, is_clean: bool = False
) -> Draft:
    """Check a caller's event. `text` is `payload` in compact form. One that `is_clean` is known to hold no secret."""
    if not is_clean and may_hold_any(
        text if actor is None and idem is None else f"{text} {actor} {idem}", settings.secrets
    ):
        payload, text = _redacted(settings, payload, text)
        actor, idem = (_redacted_name(settings, name) for name in (actor, idem))
    draft = Draft(validate.writable_type(type), text)
    if actor is not None:
        draft.actor = validate.actor(actor)
    if idem is not None:
        draft.idem = validate.key(idem, "idem")
    if 4 * len(text) > settings.max_payload:
        check_size(text, "payload", settings.max_payload, "AG_MAX_PAYLOAD sets the limit")
    if read := _FIELDS_READ.get(draft.type):
        fields = fields_of(payload, read, "payload.")
        if draft.type == "object.created":
            _check_creation(settings, draft, fields)
        elif draft.type in OBJECT_FIELDS:
            _check_change(draft, fields)
        elif validate.is_text(label := fields.get(read[0])):
            draft.label = label
    return draft


def _redacted(settings: Settings, value: Pairs, text: str) -> tuple[Pairs, str]:
    clean = settings.redacted(text)
    return value if clean == text else jsontext.parse(clean), clean


def _redacted_name(settings: Settings, name: object) -> object:
    """Replace an actor or a key that holds a secret by a hash, since the usual marker is not valid in either."""
    if type(name) is not str or not may_hold_any(name, settings.secrets):
        return name
    if (clean := in_json(jsontext.quote(name), settings.secrets_apart)) == jsontext.quote(name):
        return name
    from activegraph_cli.hashing import sha3

    return f"redacted-{sha3(clean.encode()).hex()[:16]}"


def _check_creation(settings: Settings, draft: Draft, fields: dict[str, Any]) -> None:
    draft.label = kind = validate.word(fields.get("kind"), "payload.kind")
    if "id" not in fields:
        return
    if fields["id"] is None:
        draft.payload = evaluate("SELECT json_remove(?, '$.id')", draft.payload)[0]
        return
    if not settings.allow_explicit_id and kind not in settings.own_ids:
        raise InvalidError("payload.id is chosen by the runtime", hint="AG_ALLOW_EXPLICIT_ID=1 lets you give one")
    given = validate.text(fields["id"], "payload.id")
    if not given.startswith(f"{kind}#"):
        raise validate.refuse("payload.id", f"an id that starts with {kind}#", given)
    draft.ids = {"id": given}


def _check_change(draft: Draft, fields: dict[str, Any]) -> None:
    draft.ids = {}
    for name in OBJECT_FIELDS[draft.type]:
        draft.ids[name] = validate.text(fields.get(name), name, "payload.")
    if "src" in draft.ids:
        validate.text(fields.get("kind"), "payload.kind")
    elif draft.type == "object.updated" and not isinstance(fields.get("patch"), Pairs):
        raise validate.refuse("payload.patch", "a JSON object", fields.get("patch"))
    elif draft.type == "object.replaced" and "data" not in fields:
        raise validate.refuse("payload.data", "the object's new data", None)


def set_ctx(settings: Settings, draft: Draft, ctx: Pairs, text: str, is_clean: bool = False) -> None:
    """Give a draft its caller's ctx. `text` is `ctx` in compact form."""
    check_size(text, "ctx", MAX_CTX_BYTES)
    if not marks.names_on(draft.type).isdisjoint(dict(ctx)):
        text = marks.escaped(draft.type, text)
    set_marked_ctx(settings, draft, ctx, text, is_clean)


def set_marked_ctx(settings: Settings, draft: Draft, ctx: Pairs, text: str, is_clean: bool = False) -> None:
    """Give a draft a ctx that has been through the runtime already, and so may hold marks."""
    if not is_clean:
        ctx, text = _redacted(settings, ctx, text)
    fields = fields_of(ctx, ("request_hash", "estimated_cost_usd", "dur_ms", "usage"), "ctx.")
    if draft.type in RESPONSES and fields.get("request_hash") is not None:
        draft.req_hash = validate.digest(fields["request_hash"], "ctx.request_hash")
    _figure(fields.get("estimated_cost_usd"), "estimated_cost_usd")
    text = _rounded(text, fields.get("dur_ms"), "dur_ms")
    if isinstance(usage := fields.get("usage"), Pairs):
        tokens = fields_of(usage, ("total_tokens",), "ctx.usage.").get("total_tokens")
        text = _rounded(text, tokens, "usage.total_tokens")
    draft.ctx = text


def _figure(value: object, path: str) -> float:
    """Check a figure of a ctx. The store's typed columns take a number, or a string that spells one."""
    if value is None:
        return 0.0
    try:
        number = jsontext.parse(value) if type(value) is str else value
    except JsonError:
        number = None
    if isinstance(number, Number) and abs(float(number)) <= _MAX_FIGURE:
        return float(number)
    raise validate.refuse(f"ctx.{path}", "a number of at most 1e15", value)


def _rounded(ctx: str, value: object, path: str) -> str:
    figure = _figure(value, path)
    if figure.is_integer():
        return ctx
    rounded: str = evaluate("SELECT json_set(?, ?, CAST(round(?) AS INTEGER))", ctx, f"$.{path}", figure)[0]
    return rounded
