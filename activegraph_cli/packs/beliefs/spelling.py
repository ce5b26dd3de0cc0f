"""Text as tokens, with the many ways to say one thing brought to one."""

import re
import unicodedata

# Scripts without spaces are cut into characters.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_TOKEN = re.compile(
    rf"[{_UNSPACED}]|[\w.+-]{{1,64}}@[\w-]+(?:\.[\w-]+)+|\d\d?:\d\d|\d+(?:[.-]\d+){{2,}}|\d{{3,}}-\d{{4,}}"
    rf"|(?:(?<![\w-])-)?\d+(?:\.\d+)?|o'clock|[^\W_{_UNSPACED}]+(?:\+\+|#)?|[%$€£¥°]",
    re.I,
)
_WORD = re.compile(r"[$€£¥]?\w+(?:[-.,:@+]\w+)*%?|,")
_CONTRACTIONS = {
    r"\b(can'?t|cannot)\b": "can not",
    r"\bwon't": "will not",
    r"\b(do|does|did|is|are|was|were|has|have|had|could|would|should|must|need)n'?t\b": r"\1 not",
    r"\bi'?m\b": "I am",
    r"\b(it|he|she|that|there|what|who)'s\b": r"\1 is",
    r"'re\b": " are",
    r"'ll\b": " will",
    r"'ve\b": " have",
    r"'[sd]\b": "",
}
_REWRITES = {
    # Negation and quantifiers
    r"\bno matter\b": "whatever",
    r"\b(no[ -]one|nobody)\b": "no person",
    r"\b(some|any)(one|body)\b": "a person",
    r"\bevery(one|body)\b": "every person",
    r"\bno longer\b(?! than)": "not",
    r"\b(stopped|quit|gave up|given up)(?= \w+ing\b)|\b(refuses?|fails?) to\b": "not",
    r"\b(refused|failed) to\b": "did not",
    r"\b(hardly|barely)( ever)?\b": "rarely",
    r"\bit is (not true|false|not the case) that\b": "not",
    r"\ba (lot|number|couple) of\b|\blots of\b|\ba few\b": "some",
    r"\ba (group|piece) of\b": "a",
    # Modality
    r"\b(not (have|need|required|obliged) to|need not|not necessarily)\b": "not must",
    r"\b(has|have|needs?|(is|are|am) (required|obliged)) to\b": "must",
    r"\b(not (allowed|permitted|able|possible)|unable|forbidden|prohibited|impossible) (to|that|for|from)\b": "can not",
    r"\b(allowed|permitted|able|possible) (to|for)\b": "can",
    r"\bpossible that\b": "possibly",
    # Numbers and units
    r"\bhalf an hour\b": "30 minutes",
    r"\b(takes?|took|lasts?|lasted|for|is|was) an? (?=(hour|minute|day|week|month|year)\b)": r"\1 1 ",
    r"\bonce(?= (a|per|daily|weekly)\b)": "1 times",
    r"\btwice\b": "2 times",
    r"\b(I am|I are|s?he is|aged|^(?!it )\w+ is|^my (?:\w+ )?(?:son|daughter|kid|brother|sister|wife|husband) is)"
    r" (\d\d?)( now)?[.!]?$": r"\1 \2 years old",
    r"(?<=\d),(?=\d{3}\b)": "",
    r"(?<=\d)(st|nd|rd|th)\b": "",
    r"([$€£¥]) ?(\d[\d.]*(?:k\b| (?:thousand|million|billion))?)": r"\2 \1",
    r"\b([ap])\.m\b\.?": r"\1m",
    r"\b(km/h|kilomet(er|re)s per hour)": "kph",
    r"\bmiles per hour": "mph",
    r"\bper cent\b": "percent",
    # Phrases
    r"\bnot (only|just)\b": "",
    r"\b(takes?|took|taken) place\b": "happens",
    r"\bI(?: now)? report to\b": "my manager is",
    r"\b(has|have) got\b": "have",
    r"\b(next|close) to\b": "near",
    r"\b(?:just )?turned (\d\d?|\w+(?:teen|ty)|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve)"
    r"(?=\W*$| (?:today|yesterday|last|this|on|in|recently|years)\b).*": r"is \1 years old",
    # `Paris is the capital of France` is `the capital of France is Paris`.
    r"^(?!(?:the|an?|it|s?he|th[ia][st]|there|my) )((?-i:[A-Z]\w* )+)(is|was)( not)? ((?:the|my favou?rite) .+)": (
        r"\4 \2\3 \1"
    ),
}
_COMPILED = [(re.compile(pattern, re.I), replacement) for pattern, replacement in (_CONTRACTIONS | _REWRITES).items()]


def tokens_of(text: str) -> list[str]:
    """In their own case, since a capital marks a name."""
    return _tokens(text, _COMPILED, _TOKEN)


def plain_tokens_of(text: str) -> list[str]:
    """The same, with commas, and nothing but the contractions rewritten."""
    return _tokens(text, _COMPILED[: len(_CONTRACTIONS)], _WORD)


def _tokens(text: str, rewrites: list[tuple[re.Pattern[str], str]], token: re.Pattern[str]) -> list[str]:
    text = unicodedata.normalize("NFKC", text).replace("\u2019", "'").replace("\u2212", "-")
    for pattern, replacement in rewrites:
        text = pattern.sub(replacement, text)
    return token.findall(text)
