"""The weakest evidence of a change: a sign of one, in a statement about the same thing as a belief."""

import re

from .change import StatedChange
from .clause import is_past
from .endings import AGENTS, ATTITUDES, BE, LIGHT_VERBS, POINTERS, is_agent, may_end
from .lexicon import LIGHT, PAST_FORMS, PERSONS, VERBS, are_of_one_class, covers, term, terms
from .shifts import have_other_values, names_in
from .statement import Statement

# A longer sentence tells a story, of which a change seldom undoes all.
_MAX_STATE_WORDS = 12
_GETTING = terms("buy get adopt have own visit go try")
_TASTES = terms("like hate prefer")


def may_have_changed(new: StatedChange, old: StatedChange) -> bool:
    """No pattern says what has changed, but something has, and the two are about the same thing."""
    a, b, nouns = new.statement, old.statement, frozenset(old.clause.nouns)
    is_state = old.is_current and len(b.tokens) <= _MAX_STATE_WORDS and not (old.has_sign or old.clause.is_elliptic)
    if not is_state or new.is_addition or new.clause.is_unreal or old.endings or old.clause.verb in ATTITUDES - _TASTES:
        return False
    if b.is_negated and not a.is_negated and _has_come_about(new, old):
        return True
    # What was done to a thing, as in `had the van resprayed green`, needs no other sign if it gives another value.
    has_other_value = any(are_of_one_class(x, y) for x in a.terms - b.terms for y in b.terms - a.terms)
    has_other_value |= have_other_values(a, b) and not a.times and not old.clause.is_speaker
    was_done = any(map(is_past, a.tokens)) and new.clause.verb != BE and old.clause.verb == BE
    if not (new.has_sign or (was_done and has_other_value)) or (a.is_negated and b.is_negated):
        return False
    things = nouns - {*old.clause.nouns[-1:]} if old.clause.is_person else nouns
    owners = {term(word) for word in re.findall(r"(\w+)'s ", new.text.lower())} - nouns  # the bicycle's chain
    if not (shared := (a.terms & b.terms) - POINTERS - LIGHT - ((LIGHT_VERBS | PERSONS) - things) - owners):
        return old.clause.is_speaker and a.tokens[0] in ("down", "up") and have_other_values(a, b)  # down to 84 kg
    if any(_modifier(a, word, b) and _modifier(b, word, a) for word in (shared & nouns if has_other_value else shared)):
        return False  # the billing service is not the notification service
    return not _ends_something_else(new, old, shared) and _is_about_the_same(new, old, shared)


def _ends_something_else(new: StatedChange, old: StatedChange, shared: frozenset[str]) -> bool:
    """To stop eating red meat is not to stop eating meat."""
    is_narrower = old.statement.terms - POINTERS - {*old.clause.nouns} <= new.statement.terms
    return any(
        is_narrower
        or not {"at", "for", "after", "with"}.isdisjoint(ending.what.tokens)
        or not (_is_in(new, old) and may_end(ending, ending.what.terms, old, old.clause.verb))
        for ending in new.endings
        if ending.what and ending.what.terms & shared
    )


def _is_about_the_same(new: StatedChange, old: StatedChange, shared: frozenset[str]) -> bool:
    a, b, nouns = new.statement, old.statement, frozenset(old.clause.nouns)
    is_anothers = old.clause.is_person and new.clause.is_person and not _is_in(new, old) and not names_in(old) & shared
    if is_anothers or (a.terms & PERSONS) - b.terms - AGENTS:
        return False
    if old.clause.is_speaker or not nouns:
        return not (new.sets or "weekday" in a.times.keys() & b.times.keys())
    if a.terms.isdisjoint(nouns) and (a.quantities or new.shifts or not shared & {*b.names, *new.clause.nouns}):
        return False
    is_any_news_of_them = old.clause.is_person and shared <= nouns
    return not is_any_news_of_them or have_other_values(a, b) or "back" in a.tokens


def _has_come_about(new: StatedChange, old: StatedChange) -> bool:
    """Whether what `old` says that one lacks, or has never done, is now there or done."""
    lacking = old.statement.terms - POINTERS - LIGHT_VERBS - LIGHT - {*old.clause.nouns}
    is_lack = ("never" in old.statement.tokens[:3] and "have" in old.statement.tokens) or {"have", "own"} & {
        *old.statement.tokens
    }
    has_got = new.clause.verb in _GETTING and new.clause.has_subject_of(old.clause)
    return bool(is_lack and has_got and lacking) and all(covers(word, new.statement.terms) for word in lacking)


def _modifier(statement: Statement, word: str, other: Statement) -> bool:
    """Whether the word has a term just before it that the other statement lacks."""
    spelled = statement.before[word]
    lead = statement.before.get(term(spelled))
    is_verb = (term(spelled) in VERBS or spelled in PAST_FORMS) and lead not in ("my", "our", "the", "a", "an")
    return term(spelled) in statement.terms - other.terms - POINTERS - LIGHT and not is_verb


def _is_in(new: StatedChange, old: StatedChange) -> bool:
    return new.clause.is_speaker or not old.statement.terms.isdisjoint(new.clause.nouns) or is_agent(new)
