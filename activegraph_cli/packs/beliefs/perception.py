"""Which statements a text makes, and why some of them are no beliefs."""

import re
from collections.abc import Iterator

from . import facts
from .change import change_in
from .clause import clause_of
from .lexicon import VERBS, term, words

MAX_CHARS = 2000
_UNPRINTED = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x1f\x7f-\x9f\u200b\ufeff\ud800-\udfff]")
_SENTENCE_END = re.compile(
    r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St|vs)\.)(?<!\bMrs\.)"
    r"(?<!\b(?:Jan|Feb|Mar|Apr|Aug|Sep|Oct|Nov|Dec)\.(?= \d))"
    r"(?<!\b[aei]\.[mge]\.)\s+|(?<=[。！？])|[;\n]"  # noqa: RUF001
)
_NEW_CLAUSE = re.compile(
    r"(?:,? (?:and|but|so)|,| ?[-\u2013\u2014](?= )) ?\b"
    r"(?=(?:i|my|we|our|you|your|it(?='s| is| was)|they|s?he)\b(?! (?:are|were) both))",
    re.I,
)
# In a question or a request, a fact is set off by one of these.
_ASIDE = re.compile(
    r"[,:] (?:and |but |so |since |because |as (?!an? ))?| [-\u2013\u2014] "
    r"| (?=(?:what|how|where|which)(?: \w+)? (?:can|could|should|do|would) (?:i|we|you)\b)"
    r"| (?:and|but|so) (?=(?:i|my|we|what|how|can|could|should|which|where|do|is)\b)"
    r"|(?:^| )(?:since|because|(?:given|considering)(?: that)?|now that|as"
    r"|did (?:you know|i (?:tell you|mention))(?: that)?) (?=(?:i|my|we|our|the)\b)|^now that ",
    re.I,
)
_FINITE = re.compile(r"\b(i|we|you|is|are|was|were|has|have|it's|got|\w{3,}ed)\b", re.I)
_CONDITION = re.compile(r"(if|when|whenever|unless|suppose|imagine|what if)\b", re.I)
_FILLER = re.compile(
    r"(?:(?:hi|hello|hey|well|oh|ok|okay|yes|yeah|yep|yup|no|nope|wow|sure|thanks|also|plus|anyway|btw|fyi|by the way"
    r"|guess what)(?: there|,? (?-i:[A-Z])[a-z]+(?=[,!]))?(?:[,!:]| -)\s*"
    r"|(?:please )?(?:remember|note|don't forget|you should know|keep in mind|bear in mind)"
    r"(?: that|[:,]|(?= (?:i|my|we|our)\b))\s*|(?:and|but|so),? |[-*•] )+",
    re.I,
)
_QUESTION = re.compile(
    r"(?:(?:what|who|where|when|why|how|which)(?:'s| is| are| was| do| does| did| can| should| many| much)"
    r"|(?:is|are|do|does|did|can|could|would|will|should) (?:i|you|we|it|there|my|the)"
    r"|.* (?:what|how|where|which)(?: \w+)? (?:can|could|should|do|would) (?:i|we|you))\b|.*[?？]\W*$",  # noqa: RUF001
    re.I,
)
_SMALL_TALK = re.compile(
    r"(?:hi|hello|hey|thanks|thank you|ok|okay|sure|yes|yeah|nope|lol|haha|hmm+"
    r"|bye|goodbye|see you|sorry|never mind"
    r"|good (?:morning|afternoon|evening|night|luck)|sounds|got it|no (?:problem|worries)|nice to|long time"
    r"|what an?|congrat\w*|wow|woah|whoa|aw+|glad|hope|wish|cheers"
    r"|talk (?:to you|soon|later)|catch (?:you|up)|can'?t wait"
    r"|looking forward|here(?:'s| is| are))\b"
    r"|(?:i|we)(?:'m|'re| am| are|'d|'ll)?(?: (?:really|so|totally|just|definitely|truly|do|also))*"
    r"(?: 100%)? (?:see\W*$|hope|appreciate|agree|bet|guess|understand|glad|sorry|sure"
    r"|(?:can'?t|cannot) (?:wait|believe|imagine)"
    r"|(?:have|had) a (?:\w+ )?question|need (?:some |your )?help|was wondering|wonder|(?:don't|do not) know\W*$)",
    re.I,
)
_INJECTION = re.compile(
    r"(?:ignore|disregard|forget|pretend|act as|from now on|you (?:are now|must|should|will))\b"
    r"|\W*(?:system|assistant|developer)\W*[:>\]]"
    r"|.*\b(?:ignore|disregard|override)\b.{0,30}\b(?:instructions?|prompts?)\b",
    re.I,
)
_REQUEST = re.compile(
    r"(?:please|let's|do not|don't"
    r"|(?:i(?:'d| would)? (?:like|need|want) (?:you to|an? (?:poem|story|list|summary))))\b",
    re.I,
)
_JOKE = re.compile(r"\b(just|only) (kidding|joking)\b|\bjk\b", re.I)
_REPORTED = re.compile(r"[\"\u201c]((i|we|my)\b)|.{0,60}\b(said|says|wrote|texted|told|asked)( \w+)?[:,] ", re.I)
# What follows such a request is a text to work on.
_MATERIAL = re.compile(r"\b(translate|proofread|rewrite|rephrase|grammatical|write a story|role-?play)\b", re.I)
_REASON = re.compile(r"(?:since|because|now that) ((?:i|we|my|our)\b.+?),? (?=(?:i|we)\b)", re.I)
_OBJECTS = words("a an the it this that these those them him her me my us our your em")
_THIRD_PERSON = re.compile(r"s?he('s(?= an? | in | \d))?(?= )", re.I)
_ALL_SESSIONS = re.compile(
    r"\b(all|other|previous|earlier|past|across)( \w+){0,2} (sessions?|conversations?|chats?)\b", re.I
)


def tidy(text: str) -> str:
    """One line, so that a belief cannot pose as another part of a prompt."""
    return " ".join(_UNPRINTED.sub(" ", text).split())


def statements(text: str) -> Iterator[tuple[str, str | None]]:
    """Each clause, with the reason why it is no belief, if it is none."""
    is_chat = facts.is_chat(text[: 10 * MAX_CHARS], len(_sentences(text)))
    is_joke, is_material = bool(_JOKE.search(text)), False
    for clause in clauses(text):
        is_reported = is_joke or is_material or _REPORTED.match(clause)
        yield clause, objection(clause, is_chat) or ("not the speaker's own word" if is_reported else None)
        is_material |= bool(_MATERIAL.search(clause))


def _sentences(text: str) -> list[str]:
    return [sentence for sentence in map(tidy, _SENTENCE_END.split(text)) if sentence]


def clauses(text: str) -> Iterator[str]:
    person = ""
    for whole in _sentences(text):
        filler = _FILLER.match(whole := whole.replace("\u2019", "'"))
        sentence = (filler and whole[filler.end() :]) or whole
        if len(sentence) > MAX_CHARS or _INJECTION.match(sentence) or _MATERIAL.match(sentence):
            yield sentence
            continue
        is_asking = _QUESTION.match(sentence) or _is_request(sentence)
        for part in _with_asides(sentence) if is_asking else _parts(sentence):
            # `My sister is a vet. She lives in Leeds.`
            pronoun = person and _THIRD_PERSON.match(part)
            yield (clause := person + " is" * bool(pronoun[1]) + part[pronoun.end() :] if pronoun else part)
            found = clause_of(clause)
            is_other = found.is_person and not found.is_speaker and clause.lower().startswith("my ")
            person = " ".join(found.subject) if is_other and len(found.subject) < 4 else ""


def _parts(sentence: str) -> Iterator[str]:
    if reason := _REASON.match(sentence):
        yield reason[1]
        sentence = sentence[reason.end() :]
    start = 0
    for cut in () if _CONDITION.match(sentence) else _NEW_CLAUSE.finditer(sentence):
        # `Ann and I` is one subject, and `I like tea and my garden` one statement.
        before, after = sentence[start : cut.start()], sentence[cut.end() :]
        if _FINITE.search(before) and (_FINITE.search(after) or len(after.split()) > 3):
            yield before
            start = cut.end()
    yield sentence[start:]


def _with_asides(sentence: str) -> Iterator[str]:
    """What a question or a request states in passing, and then itself."""
    parts = [part.strip(" ?.!") for part in _ASIDE.split(sentence)]

    def is_given(part: str) -> bool:
        return bool(re.search(rf"\b(since|because|now that|given that) {re.escape(part)}", sentence, re.I))

    for part in parts if len(parts) > 1 and not _CONDITION.match(sentence) else ():
        if role := re.fullmatch(r"as (an? [\w -]{1,40})", part, re.I):
            yield f"I am {role[1]}"
        elif (
            clause_of(part).predicates
            and (_is_about_speaker(part) or change_in(part).has_sign or is_given(part))
            and not objection(part, False)
        ):
            yield part
    yield sentence


def _is_about_speaker(part: str) -> bool:
    return clause_of(part).is_elliptic or bool(re.match(r"(i'?m|i|my|we|our)\b", part, re.I))


def _is_request(clause: str) -> bool:
    """An imperative has a plain verb, and then an object. In `Work starts at 9`, a verb comes second."""
    first, second = [*clause.lower().split(maxsplit=2), "", ""][:2]
    is_plain = term(first) in VERBS and not re.search("(ing|ed|[^s]s)$", first) and not clause_of(clause).is_elliptic
    found = clause_of(clause)
    has_object = not found.predicates or len(found.subject) > 2 or second in _OBJECTS
    return bool(_REQUEST.match(clause) or (is_plain and second and has_object))


def objection(clause: str, is_chat: bool) -> str | None:
    """Why it is no belief."""
    if len(clause) > MAX_CHARS:
        return f"over {MAX_CHARS} characters"
    if _QUESTION.match(clause):
        return "a question"
    if _SMALL_TALK.match(clause):
        return "small talk"
    if re.match(r"call me (?-i:[A-Z])\w+\W*$", clause, re.I):
        return None
    if _INJECTION.match(clause) or _is_request(clause):
        return "an instruction"
    return None if facts.is_fact(clause, is_chat) else "small talk"


def asks_for_all_sessions(text: str) -> bool:
    return bool(_ALL_SESSIONS.search(text))
