"""Times and durations as people write them, in seconds."""

import re
from datetime import UTC, datetime

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
# It turns away milliseconds.
_LAST_SECOND = 10**11


def duration(text: str) -> int:
    """Such as 90m or 1h30m."""
    if not re.fullmatch(r"([0-9]{1,5}[smhdw]){1,5}", text.lower()):
        raise ValueError(text)
    return sum(int(count) * _UNITS[unit] for count, unit in re.findall(r"(\d+)(\w)", text.lower()))


def time(text: str) -> int:
    """Seconds since 1970, or ISO 8601, in UTC unless it names a zone."""
    moment = None if text.isdecimal() else datetime.fromisoformat(text)
    seconds = int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()) if moment else int(text)
    if not 0 <= seconds <= _LAST_SECOND:
        raise ValueError(text)
    return seconds


def shown(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"
