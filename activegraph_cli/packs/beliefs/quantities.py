"""Numbers in a sentence, with their units, as ranges that can be compared."""

import math
import re
from typing import NamedTuple

from .lexicon import words

_ONES = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_SPELLED = {word: n for n, word in enumerate(f"{_ONES} seventeen eighteen nineteen".split())}
_SPELLED |= {word: 10 * n for n, word in enumerate(_TENS.split(), 2)}
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 1e3, "k": 1e3, "million": 1e6, "billion": 1e9, "trillion": 1e12}
_DIGITS = re.compile(r"-?\d{1,30}(\.\d+)?")
_SIZES: dict[str, dict[str, float]] = {
    "length": {
        "mm millimeter millimetre": 0.001,
        "cm centimeter centimetre": 0.01,
        "m meter metre": 1,
        "km kilometer kilometre": 1000,
        "inch inches": 0.0254,
        "ft foot feet": 0.3048,
        "yd yard": 0.9144,
        "mi mile": 1609.344,
    },
    "mass": {
        "mg milligram": 1e-6,
        "g gram": 0.001,
        "kg kilo kilogram": 1,
        "ton tonne": 1000,
        "oz ounce": 0.02835,
        "lb pound": 0.4536,
    },
    "duration": {
        "ms millisecond": 0.001,
        "s sec second": 1,
        "min minute": 60,
        "h hr hour": 3600,
        "day": 86400,
        "week": 604800,
        "month": 2629800,
        "yr year": 31557600,
        "decade": 315576000,
        "century centuries": 3155760000,
    },
    "volume": {"ml milliliter millilitre": 0.001, "l liter litre": 1, "pint": 0.473, "gal gallon": 3.785},
    "data": {"byte": 1, "kb kilobyte": 1e3, "mb megabyte": 1e6, "gb gigabyte": 1e9, "tb terabyte": 1e12},
    "speed": {"kph": 1, "mph": 1.609, "knot": 1.852},
    "power": {"w watt": 1, "kw kilowatt": 1e3, "mw megawatt": 1e6},
    "share": {"% percent": 1},
    "dollars": {"$ usd dollar buck": 1, "cent": 0.01},
    "euros": {"€ eur euro": 1},
    "sterling": {"£ gbp": 1},
    "yen": {"¥ jpy yen": 1},
}
# The dimension, and the factor and the offset that lead to its base unit.
_UNITS = {
    name + plural: (dimension, size, 0.0)
    for plural in ("s", "")
    for dimension, sizes in _SIZES.items()
    for names, size in sizes.items()
    for name in names.split()
}
_UNITS |= dict.fromkeys(("c", "celsius", "centigrade"), ("temperature", 1, 0))
_UNITS |= dict.fromkeys(("f", "fahrenheit"), ("temperature", 5 / 9, -160 / 9))
_UNITS |= {"kelvin": ("temperature", 1, -273.15)}
_BOUNDS = {
    "above": "more than, greater than, higher than, longer than, older than, over, above, exceeds, exceed",
    "below": "less than, fewer than, lower than, shorter than, younger than, under, below",
    "from": "at least, no less than, no fewer than, not less than, minimum of",
    "to": "at most, up to, no more than, not more than, maximum of, within",
    "about": "about, around, roughly, approximately, nearly, almost",
}
_QUALIFIERS = sorted(
    ((phrase.split(), bound) for bound, phrases in _BOUNDS.items() for phrase in phrases.split(", ")),
    key=lambda entry: -len(entry[0]),
)
_DEGREES = words("° degree degrees")
_MAX_NUMBER_WORDS = 20
_ROUNDING, _ROUGHLY = 0.025, 0.2


class Quantity(NamedTuple):
    dimension: str  # empty for a plain number
    low: float
    high: float
    size: float  # of its unit

    def excludes(self, other: "Quantity") -> bool:
        """A measure may be rounded, and a count may not. Nor may a duration in one unit, such as an age."""
        if self.dimension != other.dimension:  # a bare number is in the other's unit
            return self._replace(
                low=self.low * other.size, high=self.high * other.size, dimension=other.dimension, size=other.size
            ).excludes(other)
        is_exact = not self.dimension or (self.dimension in ("duration", "share") and self.size == other.size)
        below, above = sorted((self, other), key=lambda quantity: quantity.low)
        is_open = math.isinf(below.low) or math.isinf(above.high)
        slack = 0 if is_exact or is_open else _ROUNDING * (abs(below.high) + abs(above.low))
        if self.dimension == "temperature" and self.size != other.size:
            slack = max(slack, 0.5)
        return above.low - below.high > slack

    def is_within(self, other: "Quantity") -> bool:
        slack = 0 if self.size == other.size or math.isinf(self.high - self.low) else _ROUNDING * abs(self.low)
        return self.dimension == other.dimension and other.low - slack <= self.low and self.high <= other.high + slack


def number_at(tokens: list[str], place: int) -> tuple[float, int] | None:
    """The value of `2.5 million` or `twenty five`, and the place after it."""
    total, part, end = 0.0, 0.0, place
    if place < len(tokens) and _DIGITS.fullmatch(tokens[place]):
        part, end = float(tokens[place]), place + 1
    while end < min(len(tokens), place + _MAX_NUMBER_WORDS):
        word = tokens[end]
        if word in _SPELLED and (end == place or part % (10 if _SPELLED[word] < 10 else 100) == 0):
            part += _SPELLED[word]
        elif word in _SCALES and (end > place or word != "k"):
            part = (part or 1) * _SCALES[word]
            if _SCALES[word] > 100:
                total, part = total + part, 0
        elif not (word == "and" and end > place and tokens[end - 1] in _SCALES):
            break
        end += 1
    return (total + part, end) if end > place else None


def quantity_at(tokens: list[str], place: int) -> tuple[Quantity, int] | None:
    """The quantity that starts there, with a qualifier such as `at least`, and the place after it."""
    phrase, bound = next((q for q in _QUALIFIERS if tokens[place : place + len(q[0])] == q[0]), ([], ""))
    is_range = tokens[place] == "between"
    if not (found := number_at(tokens, place + len(phrase) + is_range)):
        return None
    (low, end), high = found, found[0]
    if tokens[end : end + 1] == ["and" if is_range else "to"] and (upper := number_at(tokens, end + 1)):
        high, end = upper
    dimension, size, offset = "", 1.0, 0.0
    if end < len(tokens) and tokens[end] in _DEGREES:
        dimension, end = "temperature", end + 1
    if end < len(tokens) and tokens[end] in _UNITS:
        (dimension, size, offset), end = _UNITS[tokens[end]], end + 1
    low, high = sorted((low * size + offset, high * size + offset))
    low, high = {
        "above": (math.nextafter(low, math.inf), math.inf),
        "below": (-math.inf, math.nextafter(high, -math.inf)),
        "from": (low, math.inf),
        "to": (-math.inf, high),
        "about": (low - _ROUGHLY * abs(low), high + _ROUGHLY * abs(high)),
    }.get(bound, (low, high))
    return Quantity(dimension, low, high, size), end
