"""The identity of a step: what must be the same for a step of today to be one that is recorded."""

from __future__ import annotations

from activegraph_cli.hashing import sha3
from activegraph_cli.jsontext import Pairs, dumps, fields_in, parse
from activegraph_cli.log.model import PYTHON_API, api_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from activegraph_cli.jsontext.masks import Masks
    from activegraph_cli.log.values import Values

# With a key, these fields of a request are all that counts.
_COUNT_WITH_KEY = ("name", "key", "in")
_latest: tuple[str, Identity] | None = None


class Identity:
    """The rules by which payloads are compared on one run.

    `masks` are patterns or ready names, and `folders` are those in which the run's attempts started. `ignored` are the
    paths of `check --ignore`. They apply only in comparisons: the log keeps the real text.
    """

    def __init__(self, masks: Iterable[str] = (), folders: Iterable[str] = (), ignored: Sequence[str] = ()) -> None:
        self.masks = list(dict.fromkeys(masks))
        self.folders = [folder for folder in dict.fromkeys(folders) if folder.strip("/")]
        self._ignored = list(ignored)
        self._spelled_folders = [dumps(folder)[1:-1] for folder in self.folders]
        self._compiled: Masks | None = None
        self._rules = dumps([self.masks, self.folders])

    def as_json(self) -> str:
        return dumps({"masks": self.masks, "folders": self.folders, "ignored": self._ignored})

    @classmethod
    def from_json(cls, text: str) -> Identity:
        """Each step asks for this, so the latest is kept, with its compiled masks."""
        global _latest
        if (latest := _latest) is None or latest[0] != text:
            latest = _latest = text, cls(**fields_in(text))
        return latest[1]

    def folders_in(self, payload: str) -> list[str]:
        spelled = zip(self.folders, self._spelled_folders, strict=True)
        return [folder for folder, spelling in spelled if spelling in payload]

    def masks_in(self, payload: str) -> list[str]:
        """The masks, if any of them matches in a payload."""
        return self.masks if self.masks and Identity(self.masks).masked_text(payload) is not payload else []

    def masked(self, value: object) -> object:
        """A parsed value, with placeholders for what is masked."""
        return self._masks.in_value(value)

    def masked_text(self, payload: str) -> str:
        """A payload with placeholders for what is masked, or the very same text if nothing is."""
        if not (self.masks or self.folders_in(payload)):
            return payload
        value = parse(payload)
        return payload if (masked := self.masked(value)) == value else dumps(masked)

    def of_request(self, request: str, values: Values | None) -> bytes:
        """The identity of a call in a resume. Unless it is packed, spelling counts, as it does for its hash."""
        if values and api_of(request):
            return self._of_packed(_keyed(parse(request)), values)
        if ',"key":' in request:
            request = dumps(_keyed(parse(request)))
        return sha3(self.masked_text(request).encode(errors="surrogatepass"))

    def what_counts(self, payload: str, below: tuple[str | None, ...] = ()) -> object:
        """A payload as a check compares it, parsed. `below` is the path to the payloads that it holds, if any."""
        from activegraph_cli.jsontext import paths

        value = paths.without(parse(payload), [(*below, *paths.parse_path(text)) for text in self._ignored])
        return self.masked(value) if self.masks or self.folders_in(payload) else value

    def in_check(self, payload: str) -> bytes:
        """The identity of a payload in a check, where only its value counts."""
        from activegraph_cli.jsontext import paths

        return paths.fingerprint(self.what_counts(payload))

    def of_request_in_check(self, request: str, values: Values | None) -> bytes:
        from activegraph_cli.jsontext import paths

        if api_of(request) and not self._ignored:
            return self.of_request(request, values)
        return paths.fingerprint(self.what_counts_in_request(request, values))

    def what_counts_in_request(self, request: str, values: Values | None) -> object:
        """A request as it is compared: whole, and parsed."""
        return self.what_counts(dumps(_keyed(parse(whole_request(request, values)))))

    def of_proposal(self, payload: str) -> object:
        """What a `patch.proposed` asks approval for, parsed: its events, less what differs from one pass to the
        next.
        """
        from activegraph_cli.jsontext import paths

        passing = [("patch",), ("call",), ("masks",), ("events", None, "ctx"), ("events", None, "request_hash")]
        return paths.without(self.what_counts(payload, below=("events", None, "payload")), passing)

    @property
    def _masks(self) -> Masks:
        if self._compiled is None:
            from activegraph_cli.jsontext.masks import Masks  # which imports `re`

            self._compiled = Masks(self.masks, self.folders)
        return self._compiled

    def _of_packed(self, request: Pairs, values: Values) -> bytes:
        from activegraph_cli.steps.packed_identity import PackedIdentity

        return PackedIdentity(values, self._masks, self._rules).of(request)


def whole_request(request: str, values: Values | None) -> str:
    """A stored request, unpacked if it is packed. Only a caller that knows it is not may give no `values`."""
    if not (values and api_of(request)):
        return request
    from activegraph_cli.log.packing import unpacked

    return unpacked(request, values)


def _keyed(request: Pairs) -> Pairs:
    fields = dict(request)
    is_keyed = "key" in fields and ("argv" in fields or fields.get("api") == PYTHON_API)
    return Pairs(pair for pair in request if pair[0] in _COUNT_WITH_KEY) if is_keyed else request
