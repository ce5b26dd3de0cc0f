"""How a newer statement bears on an older one. A change is clear or doubtful, and only a clear one supersedes."""

from collections.abc import Iterator

from .change import Found, StatedChange, change_in
from .clause import without_opening
from .endings import POINTERS, ends
from .lexicon import REGIONS, are_of_one_sort, terms
from .rules import DOUBTFUL, Judgement, compare
from .shifts import shifts
from .topics import may_have_changed

SUPERSEDES, TOPIC = "supersedes", "topic"
# One can do these to many things at once.
_SINGLE = ("home", "employer")  # most people have one at a time
_ADDITIVE = terms("have own be like hate speak know play need can take use")


def relate(new_text: str, old_text: str, year: int = 0) -> Judgement:
    """`year` is when the older one was stated. A change that the newer one dates well before that does not end it."""
    new, old, verdict = change_in(new_text), change_in(old_text), compare(*map(without_opening, (new_text, old_text)))
    if verdict.rule == "duplicate" or (new.home and new.home == old.home):
        return Judgement("reinforces", 1, "duplicate")
    is_history = new.is_long_ago or bool(new.year and new.year < (old.year or year - 1))
    if new.is_marked and (new.is_limited or new.occasion not in old_text.lower()):
        return Judgement("unrelated", 0, "limited")
    if new.is_current and old.is_current:
        found = sorted(_changes(new, old, is_history), key=lambda change: not change[0])
        if found and found[0][0]:
            return Judgement(SUPERSEDES, 0.9, found[0][1])
        is_open = not verdict.rule or verdict.relation == "reinforces" or new.endings
        if found and (is_open or (new.is_marked and verdict.relation == "unrelated")):
            return Judgement("contradicts", DOUBTFUL if new.is_marked or new.sets or old.endings else 0.8, found[0][1])
    if not is_history and verdict.relation != "contradicts" and may_have_changed(new, old):
        return Judgement("contradicts", DOUBTFUL, TOPIC)
    if (is_history and new.sets) or (new.endings and verdict.relation == "contradicts"):
        return Judgement("unrelated", 0, "history" if is_history else "ending")
    if verdict.relation == "contradicts" and new.is_marked and not is_history and not new.clause.is_elliptic:
        return verdict._replace(relation=SUPERSEDES)
    return verdict


def _changes(new: StatedChange, old: StatedChange, is_history: bool) -> Iterator[tuple[bool, str]]:
    """Each way in which `new` changes `old`: whether that is clear, and the name of the rule."""
    # Retiring `I have a dog and a cat` for the dog would lose the cat.
    is_whole = not {"and", "or"} & {*old.statement.tokens[len(old.clause.subject) :]} and not is_history
    for ending in new.endings:
        if (is_clear := ends(new, ending, old)) is not None:
            yield is_clear and is_whole, "ending"
    for ending in old.endings:
        if not is_history and (is_clear := ends(old, ending, new)) is not None:
            yield is_clear and new.is_marked and is_whole, "resuming"
    if is_history or old.statement.is_negated:
        return
    for shift in (
        ()
        if new.is_addition and not old.is_addition
        else new.shifts or [Found(True, None, None)] * (new.is_marked and not new.endings)
    ):
        if (is_clear := shifts(new, shift, old)) is not None:
            yield is_clear and is_whole, "shift"
    if new.clause.has_subject_of(old.clause):
        yield from ((is_clear and is_whole, name) for is_clear, name in _attributes(new, old))
        if _has_other_object(new, old):
            yield False, "replacement"


def _attributes(new: StatedChange, old: StatedChange) -> Iterator[tuple[bool, str]]:
    for name, before in old.states.items():
        if new.is_addition and name not in new.ends:
            continue
        if name in new.ends:
            yield new.ends[name].is_clear, name
        elif after := new.sets.get(name):
            mine, theirs = (found.value.terms if found.value else frozenset() for found in (after, before))
            if name == "tool" and (is_one_sort := are_of_one_sort(mine, theirs)) is not None:
                if is_one_sort and not mine & theirs:
                    yield True, name
            elif name == "tool" and not new.shifts:  # `we now use X` may be one more
                continue
            elif mine != theirs if name == "occupation" else not mine & theirs:
                # A town may be in the country that was named before.
                is_sure = after.is_clear and not (theirs & REGIONS and not mine & REGIONS)
                yield is_sure and (name != "home" or _is_a_place(new, old, mine)), name
        elif name in _SINGLE and (now := new.states.get(name)) and now.is_clear and now.value and before.value:
            mine, theirs = frozenset(now.value.names), frozenset(before.value.names)
            if mine and theirs and not mine & theirs and REGIONS.isdisjoint(mine) == REGIONS.isdisjoint(theirs):
                yield False, name


def _is_a_place(new: StatedChange, old: StatedChange, value: frozenset[str]) -> bool:
    """One also moves to a product. That is likelier without capitals, or if `we` move and `I` lived there."""
    if value & REGIONS or not {"back", "from", "relocated", "live", "lives", "house"}.isdisjoint(new.statement.tokens):
        return True
    return not new.text.islower() and ("we" not in new.statement.tokens or "i" not in old.statement.tokens)


def _has_other_object(new: StatedChange, old: StatedChange) -> bool:
    """As `I cycle to work` and `I drive to work now`: the two differ in one place, and the newer one says `now`."""
    is_now = not {"now", "instead", "nowadays"}.isdisjoint(new.statement.tokens) or "these days" in new.text.lower()
    if (
        not is_now
        or new.is_addition
        or new.statement.is_negated
        or not (new.clause.predicates and old.clause.predicates)
    ):
        return False
    mine, theirs = (side.holds - POINTERS - {*side.clause.nouns} for side in (new, old))
    verbs = {side.clause.predicates[0].verb for side in (new, old)}
    has_one_frame = len(verbs) == 1 or len(mine - theirs) == len(theirs - mine) == 1
    return bool(mine & theirs and mine - theirs and theirs - mine and has_one_frame and not verbs & _ADDITIVE)
