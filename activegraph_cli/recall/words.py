"""Text as the terms that the index holds. Events and queries go through the same steps."""

from __future__ import annotations

from activegraph_cli.recall.english import STOP_WORDS, stem

# Scripts without spaces between words. Hangul has them, but joins its particles to the word.
_UNSPACED = (
    (0x0E00, 0x0FFF),  # Thai, Lao, Tibetan
    (0x1000, 0x109F),  # Myanmar
    (0x1780, 0x17FF),  # Khmer
    (0x3005, 0x3007),  # ideographic marks
    (0x3040, 0x31FF),  # kana, Bopomofo
    (0x3400, 0x9FFF),  # Han
    (0xAC00, 0xD7A3),  # Hangul
    (0x20000, 0x323AF),  # more Han
)
_LETTERS = (*_UNSPACED[:3], (0x3040, 0x31FF))
# Accents, the vowel points of Hebrew and Arabic, and variation selectors. Other marks are part of the spelling.
_OPTIONAL_MARKS = ((0x0300, 0x036F), (0x0591, 0x05C7), (0x064B, 0x065F), (0x0670, 0x0670), (0xFE00, 0xFE0F))
# Letters that Unicode does not take apart, and the soft hyphen and the tatweel, which only shape a word.
_PLAIN = dict(zip("øłđðħ\u0131æœþ\xad\u0640", [*"olddhi", "ae", "oe", "th", "", ""], strict=True))
# Goes before each character of an unspaced script. Folding leaves no other capital.
_UNIT = "U"
_MAX_WORD_CHARS = 64
_FAMILY_CHARS = 5
_MAX_KEPT = 100_000


def _within(character: str, ranges: tuple[tuple[int, int], ...]) -> bool:
    return any(low <= ord(character) <= high for low, high in ranges)


class _Folding(dict[int, str]):
    """A table for `str.translate`, filled as characters are met."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        if code < 128:
            folded = character.lower() if character.isalnum() else " "
        else:
            from unicodedata import normalize

            parts = character if _within(character, _UNSPACED) else normalize("NFKD", character.casefold())
            folded = "".join(map(self._part, parts))
        self[code] = folded
        return folded

    @staticmethod
    def _part(character: str) -> str:
        from unicodedata import category

        kind = category(character)
        if character in _PLAIN or (kind == "Mn" and _within(character, _OPTIONAL_MARKS)):
            return _PLAIN.get(character, "")
        if kind == "So":  # an emoji is a word
            return f" {character} "
        if kind[0] not in "LMN":
            return " "
        return f" {_UNIT}{character} " if _within(character, _UNSPACED) else character


class _Stems(dict[str, str]):
    """A bounded cache of each word's stem."""

    def __missing__(self, word: str) -> str:
        if len(self) >= _MAX_KEPT:
            self.clear()
        found = self[word] = stem(word[:_MAX_WORD_CHARS])
        return found


_FOLDING, _STEMS = _Folding(), _Stems()


def words_of(text: str) -> list[str]:
    """A text's words, without case, accents or punctuation.

    A script without spaces gives each character, and each adjacent pair.
    """
    if text.isascii():
        return text.translate(_FOLDING).split()
    from unicodedata import normalize

    folded = normalize("NFKC", text).casefold().translate(_FOLDING)
    if _UNIT not in folded:
        return folded.split()
    words, before = [], ""
    # Adjacent units have exactly two spaces between them, and anything else in between makes more.
    for piece in folded.replace(f"  {_UNIT}", f" {_UNIT}{_UNIT}").replace(f"  {_UNIT}{_UNIT}", f" {_UNIT}").split():
        unit = piece.lstrip(_UNIT)
        if before and piece.startswith(_UNIT * 2):
            words.append(before + unit)
        words.append(unit)
        before = unit if piece[0] == _UNIT else ""
    return words


def is_stop_word(word: str) -> bool:
    """Whether a word says too little to search for. One letter of Thai or kana does, but not one Han character."""
    return word in STOP_WORDS or (len(word) == 1 and _within(word, _LETTERS))


term_of = _STEMS.__getitem__


def family_of(term: str) -> str | None:
    """A term that all words with the same beginning share, for the forms that the stemmer does not join."""
    return f"{term[:_FAMILY_CHARS]}~" if len(term) >= _FAMILY_CHARS and term.isalpha() else None
