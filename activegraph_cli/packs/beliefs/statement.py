"""A sentence, taken apart into what the rules compare."""

from dataclasses import dataclass, field
from functools import lru_cache

from .lexicon import PAST_FORMS, term, words
from .quantities import Quantity, number_at, quantity_at
from .spelling import tokens_of
from .times import time_at

_NEGATIONS = words("not no never none nothing neither nowhere rarely seldom unlikely")
# Without these, a denial in another language would pass for a statement that says a little more.
_NEGATIONS |= words("nicht kein keine keinen nie pas jamais non nunca não niet geen inte ikke не нет 不 没")
# How much of its range a word claims: of things, of times, or of possible cases.
_REACHES = {
    word: (over, reach)
    for over, reach, names in [
        ("things", "all", "all every each everything both no none nothing neither"),
        ("things", "most", "most few"),
        ("things", "some", "some several many"),
        ("times", "all", "always never"),
        ("times", "most", "usually mostly generally normally rarely seldom"),
        ("times", "some", "sometimes occasionally often"),
        ("cases", "all", "must should shall certainly definitely necessarily"),
        ("cases", "most", "probably likely unlikely"),
        ("cases", "some", "can could may might maybe perhaps possibly"),
    ]
    for word in names.split()
}
_COPULAS = words("is are am was were be been being")
_ARTICLES = words("a an the")
_EMPTY = (_COPULAS | _ARTICLES) | words(
    "there this that these those it its do does did has have had having will would and or nor but which who whom whose"
    " what where when how why as of to for by with at from than then so very really quite just also too still now"
    " currently actually anymore any ever yet exactly only something anything his her their indeed again already"
    " instead while correction"
)
# They count in a pair of opposites, and are otherwise passed over.
PARTICLES = words("in on into onto up down out off over through across along around toward towards")
_PRONOUNS = {"me": "i", "myself": "i", "mine": "my"}
_INDEFINITE = words("a an some several many few there")


@dataclass
class Statement:
    tokens: list[str]
    words: list[str] = field(default_factory=list)  # terms and particles, in order
    sequence: list[str] = field(default_factory=list)  # the terms alone
    terms: frozenset[str] = frozenset()
    names: set[str] = field(default_factory=set)  # the terms with a capital or a digit
    attributes: set[str] = field(default_factory=set)  # the terms between an article and a noun
    lacks: set[str] = field(default_factory=set)  # the terms after `without`
    before: dict[str, str] = field(default_factory=dict)  # the token before each term
    quantities: list[tuple[Quantity, str]] = field(default_factory=list)  # each with the term that it counts
    times: dict[str, set[str]] = field(default_factory=dict)
    reach: dict[str, str] = field(default_factory=dict)
    is_negated: bool = False
    is_definite: bool = True  # whether it is about a certain thing, and not about `a man`
    tense: str = "present"
    predicate: int = 0  # how many of `words` come before the first copula, or 0 without one

    @property
    def subject(self) -> list[str]:
        return self.sequence[: 2 if self.sequence[:1] in (["my"], ["our"], ["your"]) else 1]


@lru_cache(maxsize=1 << 14)
def parse(text: str) -> Statement:
    """The result is shared, and must not be changed."""
    spelled = tokens_of(text)
    tokens = [token.casefold() for token in spelled]
    found, place = Statement(tokens), 0
    if tokens and (tokens[0] in _INDEFINITE or number_at(tokens, 0)):
        # `A man is running` is about some man, and `a week has 7 days` about every week.
        found.is_definite = not any(word.endswith("ing") for word in tokens) and _COPULAS.isdisjoint(tokens[3:])
    while place < len(tokens):
        if not (end := _take_time(found, place) or _take_quantity(found, place)):
            _take_word(found, place, spelled[place])
        place = end or place + 1
    found.terms = frozenset(found.sequence)
    return found


def _around(tokens: list[str], place: int) -> tuple[str, str, str]:
    return tokens[place - 1] if place else "", tokens[place], tokens[place + 1] if place + 1 < len(tokens) else ""


def _take_time(found: Statement, place: int) -> int:
    """The place after it, or 0 if there is none."""
    named, end = time_at(found.tokens, place) or ({}, 0)
    for scale, values in named.items():
        found.times.setdefault(scale, set()).update(values.split())
    return end


def _take_quantity(found: Statement, place: int) -> int:
    """The place after it, or 0 if there is none."""
    if not (quantity := quantity_at(found.tokens, place)):
        return 0
    amount, end = quantity
    (before, word, _), after = _around(found.tokens, place), _around(found.tokens, end - 1)[2]
    if not amount.dimension:
        # In `room 12 is free` the number says which room, and measures nothing.
        follows_subject = not found.predicate and found.words[-1:] == [term(before)]
        if (
            word.isdigit()
            and follows_subject
            and (after in _COPULAS | {"has", "does"} or (after and len(found.words) == 1 and before != "i"))
        ):
            return 0
        if word == "one" and (not after or after in _EMPTY):
            return end
    is_counting = after and not amount.dimension and after not in _EMPTY and after not in PARTICLES
    found.quantities.append((amount, term(after) if is_counting else ""))
    return end


def _take_word(found: Statement, place: int, spelled: str) -> None:
    tokens = found.tokens
    before, word, after = _around(tokens, place)
    if word == "without" or (before, word) == ("with", "no"):
        found.lacks.update([term(other) for other in tokens[place + 1 :] if other not in _EMPTY][:1])
        return
    if word in _NEGATIONS or (word == "few" and not place):
        # After `and` it repeats the first negation, as in `no cats and no dogs`, and does not undo it.
        found.is_negated = not found.is_negated or not {"and", "or", "nor"}.isdisjoint(tokens[:place])
    if word in _REACHES:
        _take_reach(found, before, word, after)
    elif word in ("was", "were", "did", "had", "formerly", "previously") or (word, after) == ("used", "to"):
        found.tense = "past"
    elif word == "will":
        found.tense = "future"
    elif word in PARTICLES:
        found.words.append(word)
    elif word in ("other", "another") and before not in ("my", "our") and tokens[0] not in ("i", "we"):
        pass  # in a scene, `another man` is just a man
    elif word not in _EMPTY and word not in _NEGATIONS:
        _take_term(found, place, spelled)
    if word in _COPULAS and not found.predicate:
        found.predicate = len(found.words)


def _take_reach(found: Statement, before: str, word: str, after: str) -> None:
    over, reach = _REACHES[word]
    # `Not all` is `some not`, and both `cannot` and `nobody can` are `must not`.
    if before == "not" or (word in ("can", "could") and (found.is_negated or after in ("not", "never"))):
        reach = {"all": "some", "some": "all"}.get(reach, reach)
    # In `she fries some rice` it is a mere article.
    if over != "things" or found.words in ([], ["i"]) or word in ("all", "every", "each"):
        found.reach.setdefault(over, reach)


def _take_term(found: Statement, place: int, spelled: str) -> None:
    tokens = found.tokens
    before, word, after = _around(tokens, place)
    meaning = _PRONOUNS.get(word) or term(word)
    found.words.append(meaning)
    found.sequence.append(meaning)
    found.before.setdefault(meaning, before)
    if (place and spelled[0].isupper() and word != "i") or not word.isalpha():
        found.names.add(meaning)
    if before in _ARTICLES and after and after not in _EMPTY and after not in PARTICLES:
        if tokens[place - 2] not in _COPULAS:
            found.attributes.add(meaning)
    if word in PAST_FORMS or (word.endswith("ed") and not word.endswith("eed") and len(word) > 3):
        # Otherwise it is a participle, as in `has closed` and `the closed door`.
        if before and before not in _ARTICLES and (_COPULAS | {"has", "have"}).isdisjoint(tokens):
            found.tense = "past"
