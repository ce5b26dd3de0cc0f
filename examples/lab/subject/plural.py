"""Prints the plural of each English noun that it is given."""

import sys

IRREGULAR = {"child": "children", "foot": "feet", "man": "men", "mouse": "mice", "tooth": "teeth", "woman": "women"}


def plural(noun):
    if noun in IRREGULAR:
        return IRREGULAR[noun]
    if noun.endswith("y") and noun[-2:-1] not in "aeiou":
        return noun[:-1] + "ies"
    return noun + "s"


if __name__ == "__main__":
    for word in sys.argv[1:]:
        print(plural(word))
