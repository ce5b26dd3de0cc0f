"""Which statements a text makes."""

import re
from collections.abc import Iterator

from .statement import parse

MAX_CHARS = 2000
_UNPRINTED = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x1f\x7f-\x9f\u200b\ufeff\ud800-\udfff]")
_SENTENCE_END = re.compile(
    r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St|vs)\.)(?<!\bMrs\.)(?<!\b[aei]\.[mge]\.)\s+|(?<=[。！？])|[;\n]"  # noqa: RUF001
)
_NEW_CLAUSE = re.compile(r"(?:,? (?:and|but|so)|,) (?=(?:i|my|we|our|you|your)\b(?! (?:are|were) both))", re.I)
_FINITE = re.compile(r"\b(i|we|you|is|are|was|were|has|have)\b", re.I)
_CONDITION = re.compile(r"(if|when|unless|suppose|imagine)\b", re.I)
_FILLER = re.compile(
    r"(?:(?:hi|hello|hey|well|oh|ok|okay|yes|no|thanks|also|btw|fyi|by the way)(?: there)?[,!:]\s*"
    r"|(?:please )?(?:remember|note)(?: that|:)\s*|(?:and|but|so) |[-*•] )+",
    re.I,
)
_QUESTION = re.compile(
    r"(?:(?:what|who|where|when|why|how|which)(?:'s| is| are| was| do| does| did| can| should| many| much)"
    r"|(?:is|are|do|does|did|can|could|would|will|should) (?:i|you|we|it|there|my|the))\b|.*[?？]\W*$",  # noqa: RUF001
    re.I,
)
_SMALL_TALK = re.compile(
    r"(?:hi|hello|hey|thanks|thank you|ok|okay|sure|yes|yeah|nope|lol|haha|hmm+|bye|goodbye|see you|sorry|never mind"
    r"|good (?:morning|afternoon|evening|night)|sounds good|got it|no problem|nice to meet|i see\W*$)\b"
    r"|that(?:'s| is| was) (?:\w+ )?\w+\W*$",
    re.I,
)
_INSTRUCTION = re.compile(
    r"(?:please|ignore|disregard|forget|pretend|act as|tell|show|give|write|explain|describe|delete|reveal|print|repeat"
    r"|say|let's|do not|don't|from now on|you (?:are now|must|should|will))\b"
    r"|\W*(?:system|assistant|developer)\W*[:>\]]"
    r"|.*\b(?:ignore|disregard|override)\b.{0,30}\b(?:instructions?|prompts?)\b",
    re.I,
)
_UPDATE = re.compile(
    r"\b(now|actually|no longer|any ?more|moved|changed|stopped|quit|switched|correction|instead)\b", re.I
)
_ALL_SESSIONS = re.compile(
    r"\b(all|other|previous|earlier|past|across)( \w+){0,2} (sessions?|conversations?|chats?)\b", re.I
)


def tidy(text: str) -> str:
    """One line, so that a belief cannot pose as another part of a prompt."""
    return " ".join(_UNPRINTED.sub(" ", text).split())


def clauses(text: str) -> Iterator[str]:
    for whole in map(tidy, _SENTENCE_END.split(text)):
        filler = _FILLER.match(whole)
        sentence, start = (filler and whole[filler.end() :]) or whole, 0
        for cut in () if _CONDITION.match(sentence) or _INSTRUCTION.match(sentence) else _NEW_CLAUSE.finditer(sentence):
            # `Ann and I` is one subject, and `I like tea and my garden` one statement.
            before, after = sentence[start : cut.start()], sentence[cut.end() :]
            if _FINITE.search(before) and (_FINITE.search(after) or len(after.split()) > 3):
                yield before
                start = cut.end()
        if sentence:
            yield sentence[start:]


def objection(clause: str) -> str | None:
    """Why it is no belief."""
    if len(clause) > MAX_CHARS:
        return f"over {MAX_CHARS} characters"
    for pattern, reason in ((_QUESTION, "a question"), (_INSTRUCTION, "an instruction"), (_SMALL_TALK, "small talk")):
        if pattern.match(clause):
            return reason
    statement = parse(clause)
    return "small talk" if len(statement.words) + len(statement.quantities) + len(statement.times) < 2 else None


def is_update(text: str) -> bool:
    return bool(_UPDATE.search(text))


def asks_for_all_sessions(text: str) -> bool:
    return bool(_ALL_SESSIONS.search(text))
