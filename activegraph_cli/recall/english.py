"""What recall knows of English: stop words, words of time, and which words are forms of one another."""

from __future__ import annotations

_STOP_WORDS = """
a about above after again against all also am an and any are aren as at be because been before being below between
both but by can could couldn d did didn do does doesn doing don done down during each few for from further had hadn has
hasn have haven having he her here hers herself him himself his how i if in into is isn it its itself just ll m me
might more most must my myself no nor not now of off on once only or other our ours ourselves out over own re s same
shall she should shouldn so some such t than that the their theirs them themselves then there these they this those
through to too under until up us ve very was wasn we were weren what when where which while who whom whose why will with
would wouldn you your yours yourself yourselves
"""
STOP_WORDS = frozenset(_STOP_WORDS.split())

_MONTHS = "january february march april may june july august september october november december"
MONTHS = _MONTHS.split()
_TIME_WORDS = """
ago last month months next recently today tomorrow tonight week weekend weeks year years yesterday
monday tuesday wednesday thursday friday saturday sunday
"""
TIME_WORDS = frozenset(_TIME_WORDS.split())
TIME_QUESTIONS = ("when ", "how long ", "what date ", "what day ", "what time ", "what year ", "which year ")

_IRREGULAR = """
become:became begin:began,begun bite:bitten blow:blew,blown break:broke,broken bring:brought build:built burn:burnt
buy:bought catch:caught child:children choose:chose,chosen come:came deal:dealt die:died,dying dig:dug draw:drew,drawn
dream:dreamt drink:drank,drunk drive:drove,driven eat:ate,eaten fall:fell,fallen feed:fed feel:felt fight:fought
find:found fly:flew,flown foot:feet forget:forgot,forgotten forgive:forgave,forgiven freeze:froze,frozen get:got,gotten
give:gave,given go:goes,went,gone grow:grew,grown hang:hung hear:heard hide:hid,hidden hold:held index:indices keep:kept
knife:knives know:knew,known lead:led learn:learnt leave:left lend:lent lose:lost make:made man:men mean:meant meet:met
mouse:mice overcome:overcame pay:paid person:people ride:rode,ridden ring:rang,rung rise:risen run:ran say:said
see:saw,seen seek:sought sell:sold send:sent shake:shook,shaken shelf:shelves shoot:shot show:shown sing:sang,sung
sink:sank,sunk sit:sat sleep:slept speak:spoke,spoken spend:spent stand:stood steal:stole,stolen stick:stuck
strike:struck swim:swam,swum take:took,taken teach:taught tear:tore,torn tell:told think:thought throw:threw,thrown
tooth:teeth understand:understood wake:woke,woken wear:wore,worn wife:wives win:won woman:women write:wrote,written
"""
_BASE_OF = {
    form: base for base, forms in (entry.split(":") for entry in _IRREGULAR.split()) for form in forms.split(",")
}

# Steps 2, 3 and 4 of Porter's stemmer: each suffix with what replaces it, and the measure that the rest must pass.
_STEPS = [
    ({old: new for old, _, new in (rule.partition(":") for rule in rules.split())}, measure)
    for rules, measure in (
        (
            "ational:ate tional:tion enci:ence anci:ance izer:ize bli:ble alli:al entli:ent eli:e ousli:ous ization:ize"
            " ation:ate ator:ate alism:al iveness:ive fulness:ful ousness:ous aliti:al iviti:ive biliti:ble logi:log",
            0,
        ),
        ("icate:ic ative alize:al iciti:ic ical:ic ful ness", 0),
        ("al ance ence er ic able ible ant ement ment ent sion:s tion:t ou ism ate iti ous ive ize", 1),
    )
]
_LONGEST_SUFFIX = 7


def stem(word: str) -> str:
    """Porter's stemmer, for a lower-case word. FTS5 has one too, but does not tell what it made of a word."""
    word = _BASE_OF.get(word, word)
    if len(word) < 3 or not (word.isascii() and word.isalpha()):
        return word
    word = _uninflected(word)
    for rules, measure in _STEPS:
        for cut in range(max(len(word) - _LONGEST_SUFFIX, 1), len(word) - 1):
            if word[cut:] in rules:
                if _shape(word[:cut]).count("vc") > measure or (measure and _is_long_before_ion(word)):
                    word = word[:cut] + rules[word[cut:]]
                break
    measure = _shape(word[:-1]).count("vc")
    if word.endswith(("e", "ll")) and (measure > 1 or (word[-1] == "e" and measure and not _is_short(word[:-1]))):
        return word[:-1]
    return word


def _uninflected(word: str) -> str:
    if word.endswith(("sses", "ies")):
        word = word[:-2]
    elif word[-1] == "s" and word[-2] != "s":
        word = word[:-1]
    rest = word[:-2] if word.endswith("ed") else word.removesuffix("ing")
    if word.endswith("eed"):
        word = word[:-1] if "vc" in _shape(word[:-3]) else word
    elif rest != word and "v" in _shape(rest):
        is_doubled = rest[-2:] == rest[-1] * 2 and rest[-1] not in "aeioulsz"
        word = rest[:-1] if is_doubled else rest + "e" if rest.endswith(("at", "bl", "iz")) or _is_short(rest) else rest
    return word[:-1] + "i" if word[-1] == "y" and len(word) > 2 and word[-2] not in "aeiou" else word


def _shape(word: str) -> str:
    """A v for each vowel, and a c for each consonant."""
    shape = ""
    for letter in word:
        shape += "v" if letter in "aeiou" or (letter == "y" and shape[-1:] == "c") else "c"
    return shape


def _is_short(word: str) -> bool:
    shape = _shape(word)
    return shape.count("vc") == 1 and shape.endswith("cvc") and word[-1] not in "wxy"


def _is_long_before_ion(word: str) -> bool:
    return word.endswith(("sion", "tion")) and _shape(word[:-3]).count("vc") > 1
