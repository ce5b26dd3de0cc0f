import unittest

from plural import plural


class Plural(unittest.TestCase):
    def test_known_nouns(self):
        for one, many in {"cat": "cats", "city": "cities", "day": "days", "foot": "feet"}.items():
            assert plural(one) == many, one
