"""How two sentences bear on each other, by rules alone."""

from itertools import pairwise, product
from typing import NamedTuple

from .lexicon import REGIONS, are_of_one_class, are_opposites, covers, term, terms
from .statement import PARTICLES, Statement, parse

# What follows these has one value at a time, and what follows the second does if it is a name.
_SINGLE_VALUED = terms("live born name married base locate headquarter die")
_SINGLE_NAMED = terms("work study employ founded write invent")
_UNIQUE = terms("favourite name capital birthday address email job occupation nationality default main primary version")
_FEATURES = terms("eye hair skin")
_HAPPENS_ONCE = terms(
    "born die founded start finish due deadline birthday schedule launch release leave depart arrive expire married"
    " graduate happen build meeting appointment wedding flight hold sign publish join move ship land"
)
_HAPPENS_DAILY = terms("open close")
_PREFER = term("prefer")
_ORIGINS = terms("born founded")
_EXTENTS = terms("long tall wide deep thick")
_MEASURING = _EXTENTS | terms("weigh weight cost take last measure contain total age old away high height length worth")


class Judgement(NamedTuple):
    relation: str  # contradicts, reinforces or unrelated
    score: float = 0.0
    rule: str = ""  # empty if no rule applies, which leaves the pair to a judge


UNDECIDED = Judgement("unrelated")
# The score of a contradiction that may well be none. It would be found again at each repetition, so those add nothing.
DOUBTFUL = 0.6


def compare(first: str, second: str) -> Judgement:
    a, b = parse(first), parse(second)
    if not all(side.terms or side.quantities or side.times for side in (a, b)):
        return Judgement("reinforces", 1, "duplicate") if first == second else UNDECIDED
    if _meaning(a) == _meaning(b) and _particles_agree(a, b):
        return Judgement("reinforces", 1, "duplicate")
    for rule in (_time, _negation, _comparison, _numbers, _opposites, _exclusive_values, _entailment):
        if verdict := rule(a, b):
            return verdict
    return UNDECIDED


def _meaning(a: Statement) -> object:
    return a.sequence, a.is_negated, a.quantities, a.times, a.reach, a.lacks, a.tense


def _time(a: Statement, b: Statement) -> Judgement | None:
    """Two times for one event conflict. Anything else that is said of different times does not."""
    differing = {scale for scale in a.times.keys() & b.times.keys() if not a.times[scale] & b.times[scale]}
    if not differing:
        is_same_time = a.tense == b.tense or (a.times and b.times) or a.terms & b.terms & _ORIGINS
        return None if is_same_time else UNDECIDED
    is_one_event = a.terms == b.terms and a.quantities == b.quantities and not (a.is_negated or b.is_negated)
    # One can swim, and it can rain, on any number of days.
    has_one_time = (
        a.terms & _HAPPENS_ONCE
        or (a.terms & _HAPPENS_DAILY and (differing == {"clock"} or a.tense == "past"))
        or all({*side.words[side.predicate :]} <= {"in", "on"} and not side.quantities for side in (a, b))
    )
    # `I have a meeting` does not say which.
    has_one_time = has_one_time and not any(pair in (("have", "a"), ("have", "an")) for pair in pairwise(a.tokens))
    if is_one_event and has_one_time and _cannot_both_hold(a, b):
        return Judgement("contradicts", 0.8, "time")
    return Judgement("unrelated", 0, "time")


def _cannot_both_hold(a: Statement, b: Statement) -> bool:
    """Given that their predicates exclude each other: whether they are firm claims about the same thing."""
    reaches = [(a.reach.get(over), b.reach.get(over)) for over in a.reach.keys() | b.reach.keys()]
    return a.is_definite and b.is_definite and all("some" not in pair or "all" in pair for pair in reaches)


def _negation(a: Statement, b: Statement) -> Judgement | None:
    if a.is_negated == b.is_negated:
        is_lacking = (a.lacks ^ b.lacks) & a.terms & b.terms and (a.terms <= b.terms or b.terms <= a.terms)
        return Judgement("contradicts", 0.7, "negation") if is_lacking and _cannot_both_hold(a, b) else None
    yes, no = (b, a) if a.is_negated else (a, b)
    missing = {word for word in no.terms if not covers(word, yes.terms)}
    if no.tokens[:2] == ["no", "person"] and yes.tokens[0] not in ("a", "an", "the") and yes.is_definite:
        missing.discard("person")  # a name or a pronoun
    # A denial also denies whatever says more. A long one may have a detail that the other leaves out.
    if missing and (len(missing) > len(no.terms) // 5 or yes.terms - no.terms or missing & {*no.subject, *no.names}):
        return None
    if yes.lacks != no.lacks or no.times.keys() - yes.times.keys() or not _has_quantities_of(yes, no):
        return None
    if _roles_differ(a, b) or (no.reach.get("things") != "all" and _subjects_differ(yes, no)):
        return None
    if any(are_opposites(*pair) for pair in product(*_difference(a, b))):
        return None
    rule = _clashing_range(yes, no)
    return Judgement("contradicts", 0.7 if missing else 0.9, rule) if rule else Judgement("unrelated", 0, "quantifier")


def _clashing_range(yes: Statement, no: Statement) -> str | None:
    """The square of opposition: a claim and its denial can both hold if neither reaches far enough."""
    rule = "negation"
    for over, name in (("things", "quantifier"), ("times", "quantifier"), ("cases", "modality")):
        reaches = {yes.reach.get(over), no.reach.get(over)}
        # `The men are not talking` denies that some of them are, but `she does not swim` not that she can.
        if "some" in reaches and "all" not in reaches and (over == "cases" or over in no.reach):
            return None
        if over in yes.reach:
            rule = name
    return rule


def _has_quantities_of(more: Statement, less: Statement) -> bool:
    return all(any(mine.is_within(theirs) for mine, _ in more.quantities) for theirs, _ in less.quantities)


def _subjects_differ(more: Statement, less: Statement) -> bool:
    """As `my sister likes tea` and `I like tea`. A passive starts with its object."""
    if not more.is_definite or "by" in (*more.tokens, *less.tokens) or {*more.subject} <= less.terms:
        return False
    is_described = more.sequence[0] in more.attributes and less.subject == more.sequence[1:2]
    return not is_described and not (less.subject and covers(less.subject[-1], frozenset(more.subject)))


def _roles_differ(a: Statement, b: Statement) -> bool:
    """As in `Ann pays Bob` and `Bob pays Ann`."""
    if len(a.sequence) < 3 or a.terms != b.terms or ("by" in a.tokens) != ("by" in b.tokens):
        return False
    return a.sequence[0] == b.sequence[-1] != b.sequence[0] == a.sequence[-1]


def _comparison(a: Statement, b: Statement) -> Judgement | None:
    """Neither of two things can be more than, or before, the other."""
    is_ordering = not {"than", "before", "after"}.isdisjoint({*a.tokens} & {*b.tokens})
    is_reversed = is_ordering and _roles_differ(a, b)
    is_reversed |= a.terms == b.terms and _PREFER in a.terms and a.sequence[-2:] == b.sequence[:-3:-1]
    if is_reversed and not (a.is_negated or b.is_negated) and _cannot_both_hold(a, b):
        return Judgement("contradicts", 0.8, "comparison")
    return None


def _numbers(a: Statement, b: Statement) -> Judgement | None:
    is_same_measure = a.terms - _MEASURING == b.terms - _MEASURING and len((a.terms | b.terms) & _EXTENTS) < 2
    if not is_same_measure or a.is_negated or b.is_negated or a.times != b.times:
        return None
    # One can run 5 km, and on another day 8.
    if a.tense == "past" and a.tokens[0] in ("i", "we") and not (a.predicate or a.times):
        return None
    # `It can hold 5` and `it can hold 9` each name the limit.
    if not _cannot_both_hold(a, b) and not (a.is_definite and "can" in a.tokens and "can" in b.tokens):
        return None
    for (x, counted), (y, other) in zip(a.quantities, b.quantities, strict=False):
        if x.dimension == y.dimension and counted == other and x.excludes(y):
            if {*a.quantities} != {*b.quantities}:
                return Judgement("contradicts", 0.9 if x.size == y.size else 0.8, "number")
    return None


def _difference(a: Statement, b: Statement) -> tuple[list[str], list[str]]:
    return [word for word in a.words if word not in b.words], [word for word in b.words if word not in a.words]


def _opposites(a: Statement, b: Statement) -> Judgement | None:
    mine, theirs = _difference(a, b)
    for x, y in product(mine, theirs):
        if {*mine, *theirs} - {x, y} - PARTICLES or not are_opposites(x, y) or a.quantities != b.quantities:
            continue
        # `The big dog barks` and `the small dog barks` are about two dogs.
        if not (_is_predicated(a, x) and _is_predicated(b, y)):
            continue
        if a.is_negated != b.is_negated:
            return Judgement("reinforces", 0.6, "opposites")
        if not a.is_negated and _cannot_both_hold(a, b):
            return Judgement("contradicts", 0.8, "opposites")
    return None


def _is_predicated(a: Statement, word: str) -> bool:
    is_alone = len(a.words) == 1
    return word not in a.attributes and (is_alone or a.words.index(word) >= max(a.predicate, len(a.subject)))


def _exclusive_values(a: Statement, b: Statement) -> Judgement | None:
    """The two differ in one place, which has room for one value."""
    mine, theirs = ([word for word in side if word not in PARTICLES] for side in _difference(a, b))
    if not (mine and theirs and _cannot_both_hold(a, b)) or a.is_negated or b.is_negated:
        return None
    start, other = a.sequence.index(mine[0]), b.sequence.index(theirs[0])
    head, leads = a.sequence[:start], {a.before[mine[0]], b.before[theirs[0]]}
    if head != b.sequence[:other] or a.quantities != b.quantities or "with" in leads:
        return None
    if (tail := a.sequence[start + len(mine) :]) != b.sequence[other + len(theirs) :]:
        return None
    if covers(mine[-1], b.terms) or covers(theirs[-1], a.terms):
        return None
    if REGIONS.isdisjoint(mine) != REGIONS.isdisjoint(theirs) and "capital" not in a.terms:  # a town may be in it
        return Judgement("unrelated", 0, "region")
    is_named = mine[0] in a.names and theirs[0] in b.names
    # Whether the value is all that follows the copula.
    is_complement = all(
        (side.predicate or side.tokens[0] == "it") and {*side.words[side.predicate :]} - PARTICLES == {*value}
        for side, value in ((a, mine), (b, theirs))
    )
    is_of_one_class = len(mine) == len(theirs) == 1 and are_of_one_class(mine[0], theirs[0])
    last = head[-1] if head else ""
    if (
        (last in _SINGLE_VALUED and (is_named or len(leads) == 1))
        or (last in _SINGLE_NAMED and is_named)
        or (is_complement and (not _UNIQUE.isdisjoint(head) or "only" in {*a.tokens[:3]} & {*b.tokens[:3]}))
        or (is_complement and is_named and (a.tokens[0] in ("the", "my", "our") or leads <= {"in", "from"}))
        or (head and is_named and not _UNIQUE.isdisjoint(tail) and "as" in a.tokens)
        or (is_of_one_class and (is_complement or not _FEATURES.isdisjoint(tail)))
    ):
        return Judgement("contradicts", 0.8, "exclusive")
    return None


def _particles_agree(a: Statement, b: Statement) -> bool:
    """One that is the whole predicate, as in `the server is down`, must be in both."""
    mine, theirs = _difference(a, b)
    for side, own in ((a, mine), (b, theirs)):
        if side.predicate and side.words[side.predicate :] == own == side.tokens[-1:] and own[0] in PARTICLES:
            return False
    return not any(are_opposites(x, y) for x, y in product(mine, theirs) if x in PARTICLES)


def _entailment(a: Statement, b: Statement) -> Judgement | None:
    """One says what the other does, and at most as much again."""
    if a.is_negated != b.is_negated or a.lacks != b.lacks or not _particles_agree(a, b) or _roles_differ(a, b):
        return None
    for less, more in ((a, b), (b, a)):
        said = less.terms - _MEASURING if less.quantities else less.terms
        if (
            all(covers(word, more.terms) for word in said)
            and 2 * len(less.terms) >= len(more.terms)
            and _has_quantities_of(more, less)
            and less.times.keys() <= more.times.keys()
            and not _subjects_differ(more, less)
        ):
            share = (len(less.terms) + 1) / (max(len(more.terms), len(less.terms)) + 1)
            return Judgement("reinforces", round(0.9 * share, 2), "entailment")
    return None
