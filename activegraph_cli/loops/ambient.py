"""What a prompt says of when and where it was written: the date, git's status, and where the agent keeps its notes."""

from __future__ import annotations

import re
from functools import lru_cache

# Which dates do not count. A task may name one too, so the less is known of a text, the more of a label they need.
CALLED_TODAY, CALLED_A_DATE, ANY_DATE = 0, 1, 2

_WEEKDAY = r"(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?\b"
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm]\b)?(?:Z| ?[+-]\d\d:?\d\d| [A-Z]{3,4}\b)?"
_PIECES = (
    r"\d{4}[-/]\d\d[-/]\d\d",
    r"\d\d?[./]\d\d?[./]\d{4}",
    rf"{_MONTH} +{_DAY}(?:,? \d{{4}})?(?![\d:])",
    rf"{_DAY} {_MONTH},? \d{{4}}",
    rf"{_MONTH} \d{{4}}",
    rf"{_CLOCK}(?: \d{{4}})?",
    _WEEKDAY,
)
_PIECE = f"(?:{'|'.join(_PIECES)})"
_MOMENT = rf"\b{_PIECE}(?:(?:,? +(?:at )?|T){_PIECE}){{0,3}}"
_TODAY = r"today|\bnow\b|current[ _-]?(?:\w+ )?(?:date|time|day|month)"
_DATES = (
    re.compile(rf"((?i:{_TODAY})(?i:'s|s?[ _]?(?:date|time|and|is|it)\b|\([^)\n]{{0,20}}\)|\W){{1,12}}?){_MOMENT}"),
    re.compile(rf"((?i:{_TODAY}|date\b|time\b|\bit is)(?i:'s| (?:and|is)\b|\([^)\n]{{0,20}}\)|\W){{1,12}}?){_MOMENT}"),
    re.compile(f"(){_MOMENT}"),
)

_CHANGE = r""" ?[MADRCTU?!]{1,2} +(?:"[^"]*"|\S+)(?: -> \S+)?"""
_GIT_LABEL = re.compile(
    rf"(?i:git[ _-]?status|\bstatus\b|\bgit\b)(?:.*?[:>](?=\s*(?:{_CHANGE}|\(?clean\)?|On branch .*)?$))?"
)
_GIT_LINE = re.compile(
    rf"\s*(?:{_CHANGE}|\(?clean\)?|[0-9a-f]{{7,40}} .*|## [\w/.-]+(?: \[.*\])?"
    r"|\(use \"git .*|(?:modified|deleted|renamed|new file): .*"
    r"|(?:On branch|Current branch|HEAD detached|Your branch|Changes (?:not|to be)|Untracked files|No commits yet"
    r"|nothing (?:added )?to commit|no changes added)\b.*|)|\t\S+"
)

# Claude Code names a folder after the working one, in a spelling that the mask for that does not match.
_OWN_NOTES = re.compile(r"(?<![^\s`'\"(])[^\s`'\"(]*/\.claude/projects/[\w-]+")


@lru_cache(maxsize=1024)
def timeless(text: str, dates: int) -> str:
    """A text without those. Lines of git's status and log are known as such only after a mention of either."""
    text = _DATES[dates].sub(r"\1<date>", text)
    text = _OWN_NOTES.sub("<notes>", text) if "/.claude/" in text else text
    kept, is_in_status = [], False
    for line in text.split("\n"):
        if is_in_status and _GIT_LINE.fullmatch(line):
            continue
        if label := _GIT_LABEL.search(line):
            is_in_status = True
            if _GIT_LINE.fullmatch(line, label.end()):
                line = line[: label.end()]  # noqa: PLW2901
        kept.append(line)
    return "\n".join(kept)
