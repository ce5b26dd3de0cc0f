"""The days and times that a sentence names."""

import re

from .lexicon import words

MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_NAMED = {
    word: scale
    for scale, names in {
        "weekday": "monday tuesday wednesday thursday friday saturday sunday weekend weekday",
        "day": "yesterday today tomorrow",
        "part": "morning afternoon evening",
    }.items()
    for word in names.split()
}
_BEFORE_A_DATE = words("in on since until by from of before after during for")
_DATE = re.compile(r"(\d{4})-(\d\d)-(\d\d)")
_CLOCK = re.compile(r"(\d\d?)(?::(\d\d))?")
_YEAR = re.compile(r"1[0-9]{3}|2[01][0-9]{2}")
_DAY = re.compile(r"[0-3]?[0-9]")


def time_at(tokens: list[str], place: int) -> tuple[dict[str, str], int] | None:
    """What is named there, by scale, as {"month": "3"}, and the place after it."""
    before = tokens[place - 1] if place else ""
    word, after = [*tokens[place : place + 2], ""][:2]
    if (single := word.removesuffix("s")) in _NAMED:
        return {_NAMED[single]: single}, place + 1
    if word in ("last", "this", "next") and after in ("week", "month", "year"):
        return {f"which {after}": word}, place + 2
    if word in ("noon", "midnight"):
        return {"clock": "12:00" if word == "noon" else "0:00"}, place + 1
    if date := _DATE.fullmatch(word):
        return {"year": date[1], "month": str(int(date[2])), "date": str(int(date[3]))}, place + 1
    if word in MONTHS:
        # These two are verbs as well.
        if word not in ("may", "march") or before in _BEFORE_A_DATE | {"is"} or before.isdigit() or after.isdigit():
            return {"month": str(MONTHS.index(word) + 1)}, place + 1
    if _DAY.fullmatch(word) and (
        before in MONTHS or not {*tokens[place + 1 : place + 2 + (after == "of")]}.isdisjoint(MONTHS)
    ):
        return {"date": str(int(word))}, place + 1
    if _YEAR.fullmatch(word) and (
        before in _BEFORE_A_DATE - {"of", "for"} or {*tokens[max(place - 2, 0) : place]} & {*MONTHS}
    ):
        return {"year": word}, place + 1
    if (clock := _CLOCK.fullmatch(word)) and (
        clock[2] or after in ("am", "pm") or (before == "at" and after in ("", "o'clock"))
    ):
        hour = int(clock[1]) % 12 + 12 * (after == "pm") if after in ("am", "pm") else int(clock[1])
        is_vague = after not in ("am", "pm") and 1 <= hour <= 12 and word[0] != "0"
        text = f"{hour}:{clock[2] or '00'}"
        either = f"{text} {(hour + 12) % 24}:{clock[2] or '00'}"
        return {"clock": either if is_vague else text}, place + 1 + (after in ("am", "pm", "o'clock"))
    return None
