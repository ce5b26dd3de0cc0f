"""A sentence as its subject and what is said of it, found without a parser."""

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache

from .lexicon import PAST_FORMS, PERSONS, VERBS, term, terms, words
from .spelling import plain_tokens_of
from .statement import parse

_DETERMINERS = words("the a an my our your his her their this that these those all some every each no")
_AUXILIARIES = words("am is are was were be been has have had")
_MODALS = words("do does did can could will would may might must should shall")
_ADVERBS = words("just now also already still since both all actually finally recently never always not no often only")
_PRONOUNS = words("i we you he she it they there")
_OURS = terms("team company group family org organisation organization")
# What may stand before the subject.
_OPENING = re.compile(
    r"(?:(?:actually|now(?! that)|nowadays|these days|lately|recently|finally|sadly|yesterday|today|update|correction"
    r"|(?:last|this|next) (?:week|weekend|month|year|night|morning|\w+day|spring|summer|autumn|fall|winter)"
    r"|(?:as of|starting) \w+|\w+(?: \w+)? \w+ ago|(?:back )?in \d{4})\b[,:]? )+"
    r"|(?:(?!(?:i|we|my|our|is|are|was|the)\b)[\w']+ ){0,4}(?!(?:i|we)\b)[\w']+, (?=(?:i|we|my|our|the)\b)",
    re.I,
)
_LEAD = re.compile(
    rf"(?:(?:{'|'.join(_AUXILIARIES | _ADVERBS - words('not no never'))}|(?!nearly|rarely|hardly|probably|possibly"
    r"|supply|apply|reply|rely|fly|family)\w+ly|(?:got|gotten)(?= \w+(?:ed|en|id)\b| cut| sold)) )*",
    re.I,
)
_UNREAL = re.compile(
    r"(?:want\w*|plan\w*|hop(?:e|es|ing)|think\w*|consider\w*|tr(?:y|ies|ying) to|might|may|would|could|should|wish\w*"
    r"|almost|nearly|probably|dream\w*)\b",
    re.I,
)


@dataclass(frozen=True)
class Predicate:
    """`core` starts at the main verb, or after a copula. `lead` is the auxiliaries and adverbs before that."""

    lead: frozenset[str]
    core: str

    @property
    def is_passive(self) -> bool:
        return not self.lead.isdisjoint(("am", "is", "are", "was", "were", "been", "got", "gotten"))

    @property
    def verb(self) -> str:
        first = self.core.partition(" ")[0].lower()
        is_verb = not self.lead & _AUXILIARIES or first.endswith(("ing", "ed"))
        return term(first if is_verb else "be" if self.is_passive else "have")


@dataclass(frozen=True)
class Clause:
    """It has several predicates if it says `sold the car and bought a van`, and none if no verb was found."""

    subject: tuple[str, ...]
    predicates: tuple[Predicate, ...]
    is_elliptic: bool = False  # it leaves out its `I`

    @cached_property
    def nouns(self) -> list[str]:
        """The subject's terms, without pronouns."""
        return [word for word in parse(" ".join(self.subject)).sequence if word not in _PRONOUNS | {"my", "our"}]

    @property
    def is_speaker(self) -> bool:
        said = [word.lower() for word in self.subject]
        is_ours = said[:1] in (["our"], ["the"], ["my"]) and len(self.nouns) == 1 and self.nouns[0] in _OURS
        return is_ours or not {"i", "we"}.isdisjoint(said)

    @property
    def is_person(self) -> bool:
        is_named = bool(self.subject) and self.subject[0].lower() not in _DETERMINERS and len(self.subject) < 3
        is_named = is_named and not parse(self.subject[0]).quantities
        return self.is_speaker or is_named or not PERSONS.isdisjoint(self.nouns[-1:])

    @property
    def verb(self) -> str:
        return self.predicates[0].verb if self.predicates else ""

    @property
    def is_unreal(self) -> bool:
        """Whether it is a wish, a plan or a possibility."""
        return bool(self.predicates and _UNREAL.match(self.predicates[0].core))

    def has_subject_of(self, other: "Clause") -> bool:
        """`My sister` may be `my sister Ann`, but is neither `my other sister` nor `my sister's dog`."""
        if self.is_speaker or other.is_speaker:
            return self.is_speaker and other.is_speaker
        names = parse("the " + " ".join(self.subject)).names | parse("the " + " ".join(other.subject)).names
        mine, theirs = set(self.nouns), set(other.nouns)
        return bool(mine & theirs) and (mine <= theirs or theirs <= mine) and mine ^ theirs <= names


def without_opening(text: str) -> str:
    """Without a first `these days` or `actually`, unless that says when."""
    opening = _OPENING.match(text)
    return text[opening.end() :] if opening and not parse(opening[0]).times and "," not in opening[0] else text


@lru_cache(maxsize=1 << 14)
def clause_of(text: str) -> Clause:
    opening = _OPENING.match(text)
    tokens = plain_tokens_of(text[opening.end() :] if opening else text)
    if (start := _start_of_predicate(tokens)) is None:
        return Clause(tuple(tokens), ())
    parts: list[list[str]] = [[]]
    for place, token in enumerate(tokens[start:], start):
        if token == "," or (
            token.lower() in ("and", "but", "then") and place + 1 < len(tokens) and _is_verb(tokens[place + 1])
        ):
            parts.append([])
        else:
            parts[-1].append(token)
    return Clause(
        tuple(token for token in tokens[:start] if token != ",") or ("I",),
        tuple(_predicate(" ".join(part)) for part in parts),
        not start,
    )


def _predicate(text: str) -> Predicate:
    lead = _LEAD.match(text)
    assert lead
    return Predicate(words(lead[0].lower()), text[lead.end() :])


def _is_verb(token: str) -> bool:
    word = token.lower()
    return word in _AUXILIARIES | _MODALS | _ADVERBS or is_past(word) or (token.islower() and term(word) in VERBS)


def is_past(word: str) -> bool:
    return word in PAST_FORMS or (len(word) > 4 and word.endswith("ed") and not word.endswith("eed"))


def _start_of_predicate(tokens: list[str]) -> int | None:
    said = [token.lower() for token in tokens]
    if said[:1] and said[0] in _PRONOUNS:
        return 1
    first = 2 if said[:1] and said[0] in _DETERMINERS else 1
    # A sure sign of a verb goes before a word that may be a noun too, as `meeting` and `works` may.
    sure = (n for n in range(first, min(len(said), 7)) if said[n] in _AUXILIARIES | _MODALS | _ADVERBS - {"all"})
    end = next(sure, len(said))
    if said[1:] and end > 2 and (said[0] in ("just", "been", "finally") or is_past(said[0])) and not is_past(said[1]):
        return 0
    if said[:1] in (["just"], ["been"], ["finally"], ["quit"]):
        return 0
    for place in range(first, min(end, 7)):
        word = said[place]
        if said[place - 1] in _DETERMINERS | {"of", "to", "and"} or (place and tokens[place][0].isupper()):
            continue
        is_present = not word.endswith("ing") and (term(word) in VERBS or re.search("[^siu]s$", word))
        if is_past(word) or (
            is_present and end - place > 2 - (end == len(said)) * 2 and not is_past(_at(said, place + 1))
        ):
            return place
    return end if end < len(said) else None


def _at(said: list[str], place: int) -> str:
    return said[place] if place < len(said) else ""
