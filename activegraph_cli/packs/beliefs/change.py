"""What a statement says has changed, by the patterns of changes.toml."""

import re
import tomllib
from collections.abc import Iterator
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from .clause import Predicate, clause_of
from .lexicon import spelled_members_of, terms
from .statement import Statement, parse
from .times import MONTHS

_PATTERNS = tomllib.loads((Path(__file__).parent / "changes.toml").read_text(encoding="utf-8"))
_MARKER = re.compile(
    r"\b(now(?! (and|that))|actually|no longer|any ?more|correction|instead|these days|nowadays|again|from now on"
    r"|back (up|on|in|to)"
    r"|turned \w+(?= (today|yesterday|last))|turned \d+|(my|our|the) new|started|resumed"
    r"|took up|changed|switched|moved)\b",
    re.I,
)
_ADDITION = re.compile(
    r"\b(also|too|as well|another|other|second|extra|on the side|return|(flight|trip|train) back)\b", re.I
)
# When it happened, or why, which is no part of what has changed.
_CIRCUMSTANCE = re.compile(
    r" ((last|this) \w+|yesterday|today|(an? few|an? couple of|an?|\w+ (?=\w+ ago))? ?\w+ ago|on \w+day(?!s)"
    rf"|(back )?in (the (spring|summer|autumn|fall|winter)|\d{{4}}|({'|'.join(MONTHS)})( \d{{4}})?)|for good"
    r"|(right )?now|recently|altogether|completely|entirely|finally|actually|update|these days"
    r"|(because|since|when|due to|after (?!\d))\b.*)\b",
    re.I,
)
_YEAR = re.compile(r"\bin (?:\w+ )?((?:19|20)\d\d)\b", re.I)
_LONG_AGO = re.compile(
    r"\b((years|decades|long) ago|as a (child|kid|teen\w*|student)|when (I|we) (was|were)|back then)\b", re.I
)
_OF_LIVING = terms("i we my our live move relocate back recently")
# It is for a while, or for one purpose, or it was undone.
_LIMIT = re.compile(
    r"\b(for (the (weekend|summer|winter|week|night|day|holidays|moment)|a (few \w+|day|while|bit)|this \w+|now)"
    r"|(moved|switched) .* for (my|our|(a|\w+) (year|month|week)s?)|temporarily|and (then )?re\w+ed it"
    r"|cancell?ed .*(today|tonight|tomorrow|this (week|morning))|(today|tonight|tomorrow)'s)\b",
    re.I,
)
_OCCASION = re.compile(r"(on (\w+days|weekends)|at (work|home|night|school)|in the (\w+ings?|summer|winter))\b", re.I)
_NEW_THING = re.compile(r"\b(?:my|our|the) new (\w+(?: (?!is\b|are\b)\w+)?)", re.I)


class Found(NamedTuple):
    """One pattern's match. `what` is None if the change is to the subject."""

    is_clear: bool
    what: Statement | None
    value: Statement | None
    is_for_speaker: bool = False
    verb: str = ""
    scope: frozenset[str] = frozenset()  # what was moved, in `moved analytics from X`


class StatedChange:
    """A statement, read for its endings, its shifts of a value, and the attributes that it gives or changes."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.statement = parse(text)
        self.clause = clause_of(text)
        self.is_addition = bool(_ADDITION.search(text))
        self.year = int(found[1]) if (found := _YEAR.search(text)) else None
        self.occasion = found[0].lower() if (found := _OCCASION.match(text)) else ""
        self.is_limited = bool(_LIMIT.search(text))
        self.has_sign = bool(_compiled(_PATTERNS["signs"], True).search(text))
        self.is_long_ago = bool(_LONG_AGO.search(text))

    @cached_property
    def endings(self) -> list[Found]:
        return self._found(_PATTERNS["endings"])

    @cached_property
    def shifts(self) -> list[Found]:
        found = self._found(_PATTERNS["shifts"], keeps_times=True)
        if (new := _NEW_THING.search(self.text)) and self.clause.predicates and self.clause.predicates[0].verb == "be":
            found.append(Found(True, parse(new[1].lower()), parse(f"it is {self.text}")))
        return found

    @cached_property
    def sets(self) -> dict[str, Found]:
        """`I now live in Rome` sets what `I live in Rome` only states."""
        stated = {} if self.is_addition or not _MARKER.search(self.text) else self._stated
        return stated | self._by_attribute("sets")

    @cached_property
    def ends(self) -> dict[str, Found]:
        return self._by_attribute("ends")

    @cached_property
    def states(self) -> dict[str, Found]:
        return self._stated | self.sets

    @cached_property
    def _stated(self) -> dict[str, Found]:
        is_current = not any(p.lead & {"was", "were", "had"} for p in self.clause.predicates[:1])
        stated = self._by_attribute("states") if is_current else {}
        # People have several tools, and some have two jobs.
        firm = ("home", "car") if "working" in self.statement.tokens else ("home", "car", "employer")
        return {name: found._replace(is_clear=name in firm) for name, found in stated.items()}

    @property
    def home(self) -> str:
        """Who lives where, if that is all that it says. Then `I moved back to Paris` repeats `I live in Paris`."""
        value = "home" in self.states and self.states["home"].value
        if not value or self.endings or self.year or self.is_long_ago or self.statement.quantities:
            return ""
        rest = self.statement.terms - value.terms - {*self.clause.nouns} - _OF_LIVING
        return "" if rest else " ".join([*self.clause.nouns, "in", *value.sequence])

    @property
    def attributes(self) -> list[str]:
        return sorted({*self.states, *self.ends})

    @property
    def topics(self) -> frozenset[str]:
        """The terms with which one asks for its attributes."""
        return terms(" ".join(_PATTERNS["attributes"][name].get("words", "") for name in self.attributes))

    @cached_property
    def is_marked(self) -> bool:
        """Whether it has any sign of being a correction."""
        return not self.clause.is_unreal and bool(
            _MARKER.search(self.text) or self.endings or self.shifts or self.ends or self._by_attribute("sets")
        )

    @property
    def is_current(self) -> bool:
        """Whether it says how things are, and not only what once happened or what might."""
        return not self.clause.is_unreal and (self.statement.tense != "past" or self.is_marked or bool(self.states))

    @cached_property
    def holds(self) -> frozenset[str]:
        """The terms of what it says is so."""
        return self.statement.terms.difference(*(found.what.terms for found in self.endings if found.what))

    def _by_attribute(self, role: str) -> dict[str, Found]:
        patterns = {name: roles[role] for name, roles in _PATTERNS["attributes"].items() if role in roles}
        return {name: found[0] for name, given in patterns.items() if (found := self._found(given))}

    def _found(self, patterns: Any, keeps_times: bool = False) -> list[Found]:
        """For each predicate, its first match."""
        by_firmness = patterns if isinstance(patterns, dict) else {"clear": patterns}
        matches = (next(self._matches(by_firmness, part, keeps_times), None) for part in self.clause.predicates)
        return [found for found in matches if found]

    def _matches(self, patterns: dict[str, list[str]], part: Predicate, keeps_times: bool) -> Iterator[Found]:
        core = part.core if keeps_times else _CIRCUMSTANCE.sub("", part.core)
        if part.is_passive and core.startswith("used to"):
            return
        has_capitals = not self.text.islower()
        for firmness, listed in patterns.items():
            for found in filter(None, (_compiled(pattern, has_capitals).match(core) for pattern in listed)):
                groups = found.groupdict()
                # After `it is`, a first word counts as a name if it has a capital.
                what, value = (parse(f"it is {groups[key]}") if groups.get(key) else None for key in ("what", "value"))
                scope, is_clear = (
                    parse(groups.get("scope") or "").terms,
                    firmness == "clear" and not self.clause.is_elliptic,
                )
                yield Found(is_clear, what, value, bool(groups.get("for_speaker")), part.verb, scope)


@cache
def _compiled(pattern: str, has_capitals: bool) -> re.Pattern[str]:
    """In a text without capitals, any word that follows no article may be a name."""
    name = (
        r"(?-i:[a-z]?[A-Z])\w*( (?-i:[A-Z0-9])\w*)*"
        if has_capitals
        else r"(?!(an?|the|my|our|work|home|early|it)\b)\w+"
    )
    pattern = re.sub(r"\n\s*", "", pattern).replace("NAME", name)
    for kind in ("role", "software", "car", "department", "meat"):
        pattern = pattern.replace(kind.upper(), rf"(?:{'|'.join(spelled_members_of(kind))})\b")
    return re.compile(pattern, re.I)


@lru_cache(maxsize=1 << 12)
def change_in(text: str) -> StatedChange:
    return StatedChange(text)
