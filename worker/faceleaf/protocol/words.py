"""A name's words without case, accents or punctuation, by which names are ordered, found and compared."""

import re
import unicodedata

# Letters that Unicode does not take apart into a plain letter and an accent, and apostrophes, which split no word.
_PLAIN = dict(zip("øłđðħŧıæœþ", [*"olddhti", "ae", "oe", "th"], strict=True)) | dict.fromkeys("'`\u2019\u02bc", "")
_BETWEEN_NUMBERS = re.compile(r"(?<=\d) (?=\d)")


class _Folding(dict[int, str]):
    """A table for `str.translate`, which learns each character when it first meets it."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        category = unicodedata.category(character)
        if character in _PLAIN:
            folded = _PLAIN[character]
        elif unicodedata.combining(character) or category == "Cf":
            folded = ""
        elif category[0] in "PZC":
            folded = " "
        elif unicodedata.name(character, "").startswith("CJK UNIFIED"):  # these names are written without spaces
            folded = f" {character} "
        else:
            folded = character
        if code <= 0xFFFF:  # so that the table stays small whatever it is shown
            self[code] = folded
        return folded


_FOLDING = _Folding()


def words_of(name: str) -> list[str]:
    return unicodedata.normalize("NFKD", name.replace("\u00b4", "")).casefold().translate(_FOLDING).split()


def spelling_of(name: str) -> str:
    """The same for names that differ only in case, accents, punctuation or spacing. But 1-23 is not 12-3."""
    return _BETWEEN_NUMBERS.sub("-", " ".join(words_of(name))).replace(" ", "") or name
