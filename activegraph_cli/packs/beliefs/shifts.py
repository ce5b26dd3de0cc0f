"""Whether a thing that a belief speaks of has got another value, as in `the deadline got pushed to Monday`."""

from .change import Found, StatedChange
from .endings import LIGHT_VERBS, POINTERS
from .lexicon import PERSONS, terms
from .statement import Statement

_MEASURES = terms("dose dosage date time price level amount size")
_DAYS = {"weekday", "day", "date", "month", "which week", "which month"}


def shifts(new: StatedChange, shift: Found, old: StatedChange) -> bool | None:
    """Whether the same thing has clearly, or doubtfully, got another value of the same type."""
    value = shift.value or new.statement
    topic = shift.what.terms if shift.what else frozenset(() if new.clause.is_speaker else new.clause.nouns)
    topic = (topic or value.terms - LIGHT_VERBS - (frozenset() if shift.value else value.names)) - POINTERS
    topic, subject = topic - _MEASURES or topic, old.clause.nouns
    if (topic ^ {*subject}) & PERSONS - (topic & old.holds):
        return None
    is_measured = have_other_values(value, old.statement)
    if not topic & old.holds:
        has_unit = any(amount.dimension for amount, _ in value.quantities)
        return False if not topic and has_unit and is_measured and new.clause.has_subject_of(old.clause) else None
    if topic - old.holds and {*subject} - topic:  # the board meeting is not the team meeting
        return None
    if is_measured:
        return topic <= old.holds
    if not (topic <= old.holds and old.clause.predicates and old.clause.predicates[0].is_passive):
        return None
    mine, theirs = names_in(new) - topic, names_in(old) - topic
    is_its_value = {*subject} == topic or {*subject} <= theirs or subject[-1:] == [*topic]
    if mine and theirs and is_its_value and not mine & theirs:
        return all(old.statement.before.get(name) not in ("near", "with", "from", "to", "by") for name in theirs)
    return None


def names_in(change: StatedChange) -> set[str]:
    """With a subject that is a name, though any sentence starts with a capital."""
    is_named = len(change.clause.subject) == 1 and not change.clause.is_speaker
    return change.statement.names | {*(change.clause.nouns if is_named else ())}


def have_other_values(new: Statement, old: Statement) -> bool:
    scales = new.times.keys() & old.times.keys()
    if any(not new.times[scale] & old.times[scale] for scale in scales):
        return True
    if not scales and new.times.keys() & _DAYS and old.times.keys() & _DAYS:
        return True
    pairs = [(a, b) for a, x in new.quantities for b, y in old.quantities if _are_alike(a.dimension, b.dimension, x, y)]
    return bool(pairs) and all(a.excludes(b) for a, b in pairs)


def _are_alike(dimension: str, other_dimension: str, counted: str, other_counted: str) -> bool:
    return (dimension == other_dimension or not (dimension or counted)) and (
        counted == other_counted or not (counted and other_counted)
    )
