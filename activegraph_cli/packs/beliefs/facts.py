"""Telling a fact from small talk. A fact names what it is about, and says more of it than how someone feels."""

import re

from .change import change_in
from .clause import clause_of
from .lexicon import LIGHT, VAGUE, VERBS, term, words
from .statement import parse

_MAX_SUBJECT_WORDS = 4
# These stand for something that the sentence does not name.
_DEPENDENT = words("it this that these those they them he she him her his their its here such")
_ADDRESSEE = words("you your yours yourself ya u")
_SPEAKER = words("i my we our")
_POINTING = re.compile(
    r"\b(it|them|him|her(?= (?-i:[A-Z])|\W*$)|these|those|here|there|too"
    r"|ones?(?=\W*$| in | 'cause)|(and|but) they|they\b(?!'re (called|named))"
    r"|(this|that)(?! (week|month|year|morning|summer|spring|fall|winter|weekend|past|i|we|is|was|are|has|\w+ed)\b))\b",
    re.I,
)
_HEDGE = re.compile(r"\b(should|maybe|might|would|could|if|ha[ds] to|have to|gotta|think that|seems?)\b|'d\b", re.I)
_FEELING = re.compile(r"(?:\w+ly |so |all )*\w+ed(?: (?:by|with|about|at|for|when)\b|$)")
_DATED = re.compile(r"\b(ago|recently|just|since|currently|usually|every)\b", re.I)
_VOCATIVE = re.compile(r", [A-Z][a-z]+\W*$")
_COURTESY = re.compile(r"^\W*(hi|hello|hey)( there)?[,!.]|\b(can|could) you\b|\b(thanks|thank you)\W*$", re.I)
_INTERJECTION = re.compile(
    r"\b(wow|woah|whoa|ugh|ouch|aw+|ah|oh|ha+|haha|lol|omg|yay|yeah|yep|hmm+|congrats|sorry"
    r"|that['\u2019]s|sounds|same here)\b"
    r"|, (?-i:[A-Z][a-z]+)!",
    re.I,
)
_PASSING = re.compile(
    r"(off to|tempted|down (to|for)|even|needed|remember|know|used(?! to)|heard|talked|game for|on fire)\b", re.I
)


def is_chat(message: str, sentences: int) -> bool:
    """Whether a message is chatty. Most of such a one is small talk, so a fact has to show that it is one."""
    message = _COURTESY.sub("", message)
    said = re.findall(r"\w+|!", message.lower())
    signs = sum(word == "!" or word in _ADDRESSEE or term(word) in VAGUE for word in said)
    signs += 2 * len(_INTERJECTION.findall(message))
    if sentences > 1 and not _SPEAKER.isdisjoint(said) and re.search(r"[!?]|\b(you|it|that)\b", message, re.I):
        signs += len(_POINTING.findall(message)) + len(_HEDGE.findall(message))
        return 40 * signs > len(said)
    return signs > 2 - (sentences > 1) and 40 * signs > len(said)


def is_fact(text: str, is_in_chat: bool) -> bool:
    statement, clause = parse(_VOCATIVE.sub("", text)), clause_of(text)
    figures = len(statement.quantities) + len(statement.times)
    if len(statement.words) + figures < 2:
        return False
    vague = sum(word in VAGUE and word not in statement.names for word in statement.sequence)
    concrete = [word for word in statement.sequence if word not in VAGUE and word not in LIGHT]
    is_anchored = bool(figures or statement.names & {*concrete})
    first = clause.subject[0].lower() if clause.subject else ""
    if not _ADDRESSEE.isdisjoint(statement.tokens):
        return first == "your" and is_anchored and not (vague or is_in_chat)
    if first in _DEPENDENT:
        stands_alone = not is_in_chat and (figures > 0 or first in ("he", "she"))
        return (
            bool(concrete or figures)
            and not vague
            and (stands_alone or bool(change_in(text).shifts or change_in(text).has_sign))
        )
    if (change := change_in(text)).is_marked and (change.sets or change.ends or change.endings) and clause.is_speaker:
        if concrete and not (vague or _POINTING.search(text)):
            return True
    if (
        change.has_sign
        and len(concrete) > 1 + is_in_chat
        and not (vague or _POINTING.search(text) or _HEDGE.search(text))
    ):
        return True
    if first in ("since", "because", "same", "having", "just") and "i" not in statement.tokens[2:]:  # half a sentence
        return False
    if not is_in_chat and (first in _SPEAKER or is_anchored or not text.endswith("!")):
        return len(concrete) + figures >= (bool(vague) if first in _SPEAKER or clause.is_speaker else vague)
    if not clause.predicates or len(clause.subject) > _MAX_SUBJECT_WORDS or _HEDGE.search(text):
        return False
    if change_in(text).attributes and clause.is_person and concrete and not (vague or _POINTING.search(text)):
        return True
    if first not in _SPEAKER and not clause.is_speaker:
        is_named = first == "the" or (len(clause.subject) == 1 and clause.predicates[0].verb in VERBS - {term("be")})
        return is_named and is_anchored and not vague and not _POINTING.search(text)
    return _is_personal_fact(text, concrete, vague, is_anchored)


def _is_personal_fact(text: str, concrete: list[str], vague: int, is_anchored: bool) -> bool:
    """In a chat it needs a name or a figure, or else plain words for what someone is, has, likes or has done."""
    statement, clause = parse(text), clause_of(text)
    predicate = clause.predicates[0]
    things = [word for word in concrete if word != predicate.verb]
    is_pointing = bool(_POINTING.search(text))
    if _PASSING.match(predicate.core) or ("always" in predicate.lead and predicate.is_passive):
        return False
    if statement.names & {*things}:
        return len(things) > 3 * is_pointing + vague and predicate.verb not in VAGUE
    if is_anchored:
        return len(things) + len(statement.quantities) > 3 * is_pointing + 2 * vague or (
            not vague and not is_pointing and len(concrete) > 0 and statement.tense == "past"
        )
    is_plan = statement.tense == "future" or bool(re.match("gonna|going to", predicate.core))
    is_feeling = predicate.is_passive and bool(_FEELING.match(predicate.core))
    is_past, is_dated = statement.tense == "past", bool(_DATED.search(text))
    if is_pointing or is_plan or is_feeling or predicate.verb in VAGUE or (statement.is_negated and is_past):
        return False
    if vague or clause.is_elliptic or statement.tokens[0] in ("we", "our"):
        return is_dated and len(things) > 2 * vague and predicate.verb in VERBS
    if statement.is_negated and len(statement.tokens) < 6:
        return bool(concrete)
    is_plain = predicate.verb in VERBS and not (clause.is_unreal or (is_past and not is_dated))
    return len(things) > (not is_plain or len(statement.tokens) > 3 * len(concrete) + 2) + (
        predicate.is_passive and predicate.core.split()[0].endswith("ing") and predicate.verb not in VERBS
    )
