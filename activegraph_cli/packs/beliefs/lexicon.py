"""English words: their stems, and what the lists in words/ say of them."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import permutations
from pathlib import Path


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _rows(name: str) -> Iterator[list[str]]:
    lines = (Path(__file__).parent / "words" / f"{name}.txt").read_text(encoding="utf-8").splitlines()
    return (line.split() for line in lines if not line.startswith("#"))


_BASES = {form: row[0] for row in _rows("irregular") for form in row[1:]}
PAST_FORMS = frozenset(form for row in _rows("irregular") if "/" in row for form in row[row.index("/") + 1 :])


def _stem(word: str) -> str:
    """Not a word, but the same for all forms of one: `slices`, `sliced` and `slicing` give `slic`."""
    word = _BASES.get(word, word)
    if not word.isalpha():
        return word
    if len(word) > 3 and word.endswith("s") and not word.endswith(("ss", "us", "is")):
        word = word[:-1]
    for ending, least in (("ing", 3), ("ed", 3), ("ly", 4)):
        rest = word.removesuffix(ending)
        if rest != word and len(rest) >= least and set(rest) & set("aeiouy") and not word.endswith("eed"):
            word = rest
            break
    if len(word) > 3:
        word = word.removesuffix("e")
    if len(word) > 3 and word[-1] == word[-2]:
        word = word[:-1]
    return word[:-1] + "i" if len(word) > 2 and word.endswith("y") else word


_SYNONYMS = {_stem(word): _stem(row[0]) for row in _rows("synonyms") for word in row}


@lru_cache(maxsize=1 << 16)
def term(word: str) -> str:
    """What a lower-case word is compared as."""
    stem = _stem(word)
    return _SYNONYMS.get(stem, stem)


def terms(text: str) -> frozenset[str]:
    return frozenset(map(term, text.split()))


_KINDS = {term(row[0]): frozenset(map(term, row[1:])) for row in _rows("kinds")}
_OPPOSITES = {pair for row in _rows("opposites") for pair in permutations(map(term, row), 2)}
_SAME_CLASS = {pair for row in _rows("values") for pair in permutations(map(term, row), 2)}
_NEGATING_PREFIXES = ("un", "in", "im", "il", "ir", "dis", "non")
# These only look like the negations of other words.
_NOT_NEGATIONS = terms("import inform income input invest inside insight discover display dismiss invaluable impress")
_CLASSES = list(_rows("classes"))


def spelled_members_of(name: str) -> list[str]:
    return [word for row in _CLASSES if row[0] == name for word in row[1:]]


VERBS, PERSONS, REGIONS, LIGHT, VAGUE = (
    frozenset(map(term, spelled_members_of(name))) for name in ("verb", "person", "region", "light", "vague")
)


def are_of_one_sort(first: frozenset[str], second: frozenset[str]) -> bool | None:
    """Whether the one software can take the place of the other, or None unless both are known."""
    rows = [frozenset(map(term, row[1:])) for row in _CLASSES if row[0] == "software"]
    mine, theirs = ({n for n, row in enumerate(rows) if row & side} for side in (first, second))
    return bool(mine & theirs) if mine and theirs else None


def generals_of(word: str) -> list[str]:
    return [general for general, covered in _KINDS.items() if word in covered]


def covers(general: str, others: frozenset[str]) -> bool:
    return general in others or not others.isdisjoint(_KINDS.get(general, ()))


def are_opposites(a: str, b: str) -> bool:
    short, long = sorted((a, b), key=len)
    is_prefixed = len(short) > 2 and long.endswith(short) and long.removesuffix(short) in _NEGATING_PREFIXES
    return (a, b) in _OPPOSITES or (is_prefixed and long not in _NOT_NEGATIONS)


def are_of_one_class(a: str, b: str) -> bool:
    return (a, b) in _SAME_CLASS
