"""Which events recall searches, and what it keeps of each. A change here needs a new LAYOUT_VERSION."""

from __future__ import annotations

from activegraph_cli.jsontext import Pairs, dumps, parse
from activegraph_cli.recall.english import MONTHS, STOP_WORDS, TIME_WORDS
from activegraph_cli.recall.words import family_of, term_of, words_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from activegraph_cli.log.model import Event

# These copy other events or only keep the books, and would crowd out the real neighbours.
_BOOKKEEPING = (
    "approval.required",
    "behavior.started",
    "budget.charged",
    "budget.set",
    "frame.closed",
    "pack.enabled",
    "pack.disabled",
    "trial.scored",
    "value.stored",
)
# These are bookkeeping too, unless this field holds something.
_TELLING_FIELDS = {"behavior.completed": "error", "relation.created": "data", "relation.removed": "data"}
# A prompt or a proposal mostly repeats what other events say.
_ECHOES = ("llm.requested", "patch.proposed")
# A passage's traits, as bits.
IS_ECHO, TELLS_TIME = 1, 2
# The suffix of a term that a passage has more than once, since FTS5 does not hand out counts.
REPEATED = "+"
_MAX_LABEL_CHARS, _MAX_LABEL_WORDS, _MAX_LABELS = 40, 5, 16


def leaves(payload: object) -> list[tuple[str, object]]:
    """Each value that is no object or array, in order, with the nearest key above it."""
    found, pending = [], [("", payload)]
    while pending:
        key, value = entry = pending.pop()
        if isinstance(value, Pairs):
            pending += reversed(value)
        elif isinstance(value, list):
            pending += [(key, item) for item in reversed(value)]
        else:
            found.append(entry)
    return found


def strings_of(payload: object) -> list[str]:
    return [value for _, value in leaves(payload) if type(value) is str]


class Selection:
    """Which events to search: those of one type, or all but bookkeeping, and only those with the given field values."""

    def __init__(self, type: str | None, fields: Iterable[tuple[str, str]]) -> None:
        self.types = (type,) if type else None
        self._fields = sorted(set(fields))
        self.name = dumps([type, self._fields])

    def passage_of(self, event: Event) -> Passage | None:
        if not self.types and event.type in _BOOKKEEPING:
            return None
        payload = parse(event.payload)
        if not self.types and event.type in _TELLING_FIELDS and not _value_at(payload, _TELLING_FIELDS[event.type]):
            return None
        for path, wanted in self._fields:
            value = _value_at(payload, path)
            if (value if isinstance(value, str) else dumps(value)) != wanted:
                return None
        passage = Passage(event, strings_of(payload))
        return passage if passage.terms else None


class Passage:
    """An event as the index has it. Its `length` leaves out stop words, and its `labels` are its short values."""

    __slots__ = ("cause", "labels", "length", "seq", "terms", "traits")

    def __init__(self, event: Event, strings: list[str]) -> None:
        words: list[str] = []
        labels: list[str] = []
        for text in strings:
            own = words_of(text)
            if len(own) <= _MAX_LABEL_WORDS and len(text) <= _MAX_LABEL_CHARS and not STOP_WORDS.issuperset(own):
                labels.append(" ".join(own))
            words += own
            words += _date_in_words(text)
        telling = [term_of(word) for word in words if word not in STOP_WORDS]
        terms, repeated = set[str](), set[str]()
        for term in telling:
            (repeated if term in terms else terms).add(term)
        families = filter(None, map(family_of, terms))
        stop_words = map(term_of, STOP_WORDS.intersection(words))
        self.terms = " ".join({*terms, *families, *stop_words, *[term + REPEATED for term in repeated]})
        self.seq, self.cause, self.length = event.seq, event.caused_by, len(telling)
        self.labels = ",".join(dict.fromkeys(labels[:_MAX_LABELS]))
        self.traits = IS_ECHO * (event.type in _ECHOES) | TELLS_TIME * (not TIME_WORDS.isdisjoint(words))


def _date_in_words(text: str) -> list[str]:
    """The month and day of a text that starts with a date, so that "8 May" finds 2023-05-08T10:00."""
    if text[4:8:3] == "--" and (digits := text[:10].replace("-", "")).isdecimal() and len(digits) == 8:
        if 1 <= (month := int(digits[4:6])) <= len(MONTHS):
            return [MONTHS[month - 1], str(int(digits[6:]))]
    return []


def _value_at(value: object, path: str) -> object:
    for key in path.split("."):
        value = dict(value).get(key) if isinstance(value, Pairs) else None
    return value
