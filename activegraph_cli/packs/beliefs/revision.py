"""How a newer statement bears on an older one. A change is clear or doubtful, and only a clear one supersedes."""

from collections.abc import Iterator

from .change import Change, Found, change_in
from .clause import without_opening
from .lexicon import LIGHT, PAST_FORMS, PERSONS, REGIONS, VERBS, are_of_one_sort, covers, term, terms
from .rules import DOUBTFUL, Verdict, compare
from .statement import Statement, parse

SUPERSEDES, TOPIC = "supersedes", "topic"
# A longer sentence tells a story, of which a change seldom undoes all.
_MAX_STATE_WORDS = 12
# To stop using, having or doing a thing is to stop any of these.
_LIGHT_VERBS = terms(
    "use have own be go do take drive ride work live play drink eat attend wear run rent keep subscribe study learn"
    " host need"
)
# Selling a thing ends these, and no others.
_OF_OWNERS = terms("have own be use drive ride rent keep run")
_DISPOSING = terms("sell rid get throw rehome")
# Nor does any other verb's ending end these.
_OF_PLACES = terms("work live study")
_EVERYTHING = terms("everything all away back data database code codebase stack service app project infrastructure")
# They outlast what they are about.
_ATTITUDES = terms("like hate miss know prefer remember want admire recommend respect")
_GETTING = terms("buy get adopt have own visit go try")
_TASTES = terms("like hate prefer")
# They change things for others.
_AGENTS = terms("doctor dentist landlord boss manager")
# One can do these to many things at once.
_ADDITIVE = terms("have own be like hate speak know play need can take use")
_BE = term("be")
_POINTERS = terms("i we my our me us his her their old new current")
_MEASURES = terms("dose dosage date time price level amount size")
_DAYS = {"weekday", "day", "date", "month", "which week", "which month"}


def relate(new_text: str, old_text: str, year: int = 0) -> Verdict:
    """`year` is when the older one was stated. A change that the newer one dates well before that does not end it."""
    new, old, verdict = change_in(new_text), change_in(old_text), compare(*map(without_opening, (new_text, old_text)))
    if verdict.rule == "duplicate" or (new.home and new.home == old.home):
        return Verdict("reinforces", 1, "duplicate")
    is_history = new.is_long_ago or bool(new.year and new.year < (old.year or year - 1))
    if new.is_limited and new.is_marked:
        return Verdict("unrelated", 0, "limited")
    if new.is_current and old.is_current:
        found = sorted(_changes(new, old, is_history), key=lambda change: not change[0])
        if found and found[0][0]:
            return Verdict(SUPERSEDES, 0.9, found[0][1])
        is_open = not verdict.rule or verdict.relation == "reinforces" or new.endings
        if found and (is_open or (new.is_marked and verdict.relation == "unrelated")):
            return Verdict("contradicts", DOUBTFUL if new.is_marked or new.sets or old.endings else 0.8, found[0][1])
    if not is_history and verdict.relation != "contradicts" and _may_have_changed(new, old):
        return Verdict("contradicts", DOUBTFUL, TOPIC)
    if (is_history and new.sets) or (new.endings and verdict.relation == "contradicts"):
        return Verdict("unrelated", 0, "history" if is_history else "ending")
    if verdict.relation == "contradicts" and new.is_marked and not is_history and not new.clause.is_elliptic:
        return verdict._replace(relation=SUPERSEDES)
    return verdict


def _may_have_changed(new: Change, old: Change) -> bool:
    """No pattern says what has changed, but something has, and the two are about the same thing."""
    a, b, nouns = new.statement, old.statement, frozenset(old.clause.nouns)
    is_state = old.is_current and len(b.tokens) <= _MAX_STATE_WORDS and not (old.has_sign or old.clause.is_elliptic)
    if not is_state or new.is_addition or new.clause.is_unreal or old.endings or _verb_of(old) in _ATTITUDES - _TASTES:
        return False
    if b.is_negated and not a.is_negated and _has_come_about(new, old):
        return True
    if not new.has_sign or (a.is_negated and b.is_negated) or (new.sets and old.clause.is_speaker):
        return False
    shared = (
        (a.terms & b.terms)
        - _POINTERS
        - LIGHT
        - ((_LIGHT_VERBS | PERSONS) - (nouns - {*old.clause.nouns[-1:]} if old.clause.is_person else nouns))
    )
    if any(ending.what and ending.what.terms & shared for ending in new.endings):
        return False  # that ending has been found not to be its own
    if not shared:  # as in `down to 84 kg`
        return old.clause.is_speaker and a.tokens[0] in ("down", "up") and _have_other_values(a, b)
    if any(_modifier(a, word, b) and _modifier(b, word, a) for word in shared):
        return False  # the billing service is not the notification service
    if (a.terms & PERSONS) - b.terms - _AGENTS or (
        old.clause.is_person and new.clause.is_person and not _is_in(new, old) and not b.names & shared
    ):
        return False
    if nouns and not old.clause.is_speaker:
        if a.terms.isdisjoint(nouns) and (a.quantities or not b.names & shared or new.shifts):
            return False
        if old.clause.is_person and shared <= nouns:  # it is any news of that person
            return _have_other_values(a, b) or "back" in a.tokens
    return not (a.times.keys() & b.times.keys() & {"weekday"} and old.clause.is_speaker)


def _has_come_about(new: Change, old: Change) -> bool:
    """Whether what `old` says that one lacks, or has never done, is now there or done."""
    lacking = old.statement.terms - _POINTERS - _LIGHT_VERBS - LIGHT - {*old.clause.nouns}
    is_lack = ("never" in old.statement.tokens[:3] and "have" in old.statement.tokens) or {"have", "own"} & {
        *old.statement.tokens
    }
    has_got = _verb_of(new) in _GETTING and new.clause.has_subject_of(old.clause)
    return bool(is_lack and has_got and lacking) and all(covers(word, new.statement.terms) for word in lacking)


def _verb_of(change: Change) -> str:
    return change.clause.predicates[0].verb if change.clause.predicates else ""


def _modifier(statement: Statement, word: str, other: Statement) -> bool:
    """Whether the word has a term just before it that the other statement lacks."""
    before = term(statement.before[word])
    return before in statement.terms - other.terms - _POINTERS - VERBS - LIGHT and statement.before[
        word
    ] not in PAST_FORMS - {"left"}


def _is_agent(change: Change) -> bool:
    """Whether its subject changes things for the speaker, and has not just given up something of its own."""
    is_agent = not _AGENTS.isdisjoint(change.clause.nouns) or change.statement.tokens[:1] == ["they"]
    return is_agent and _verb_of(change) not in terms("quit stop give sell leave")


def _is_in(new: Change, old: Change) -> bool:
    return new.clause.is_speaker or not old.statement.terms.isdisjoint(new.clause.nouns) or _is_agent(new)


def _changes(new: Change, old: Change, is_history: bool) -> Iterator[tuple[bool, str]]:
    """Each way in which `new` changes `old`: whether that is clear, and the name of the rule."""
    # Retiring `I have a dog and a cat` for the dog would lose the cat.
    is_whole = not {"and", "or"} & {*old.statement.tokens[len(old.clause.subject) :]} and not is_history
    for ending in new.endings:
        if (is_clear := _ends(new, ending, old)) is not None:
            yield is_clear and is_whole, "ending"
    for ending in old.endings:
        if not is_history and (is_clear := _ends(old, ending, new)) is not None:
            yield is_clear and new.is_marked and is_whole, "resuming"
    if is_history or old.statement.is_negated:
        return
    for shift in (
        () if new.is_addition and not old.is_addition else new.shifts or [Found(True, None, None)] * new.is_marked
    ):
        if (is_clear := _shifts(new, shift, old)) is not None:
            yield is_clear and is_whole, "shift"
    if new.clause.has_subject_of(old.clause):
        yield from ((is_clear and is_whole, name) for is_clear, name in _attributes(new, old))
        if _has_other_object(new, old):
            yield False, "replacement"


def _ends(new: Change, ending: Found, old: Change) -> bool | None:
    """Whether the ending is clearly, or doubtfully, that of what `old` says. None means that it is not."""
    said = ending.what.terms if ending.what else frozenset(new.clause.nouns)
    wanted = said - _POINTERS - _LIGHT_VERBS or said - _POINTERS
    verb = _verb_of(old)
    if "home" in new.sets and "home" not in old.states:  # who has left Leeds may still work there
        return None
    if not wanted or old.statement.is_negated or not _may_end(ending, said, old, verb):
        return None
    if any(new.statement.sequence.count(word) > 1 for word in wanted) and ending.what and ending.what.quantities:
        return None  # from one version of it to another
    if ending.what and any(not values & old.statement.times.get(s, set()) for s, values in ending.what.times.items()):
        return None
    is_own = new.clause.is_speaker or ending.is_for_speaker or not ending.what or _is_agent(new)
    is_we = "we" in new.statement.tokens
    is_its_subject = is_own and not wanted.isdisjoint(old.clause.nouns[:1]) and not old.endings
    is_same_subject = old.clause.is_speaker if is_own else new.clause.has_subject_of(old.clause)
    is_ours = is_own and (not old.clause.is_person or not ending.what) and (is_we or bool(old.holds & _POINTERS))
    if not (is_its_subject or is_same_subject or is_ours):
        return None
    if all(covers(word, old.holds) for word in wanted):
        has_its_verb = (verb in _LIGHT_VERBS and not wanted <= _LIGHT_VERBS) or (
            verb in said and said - _POINTERS != {"drink"}
        )
        has_its_verb |= old.is_marked or (is_we and wanted <= old.statement.names)
        is_its_value = is_ours and verb == _BE and old.holds - {*old.clause.nouns} - _POINTERS <= wanted
        is_all = ending.scope - _POINTERS - _EVERYTHING <= old.holds
        return ending.is_clear and is_all and (is_its_subject or is_its_value or (is_same_subject and has_its_verb))
    # A name is enough, unless more is said of where or how, as in `left my Kindle at the cafe`.
    is_narrowed = ending.what and not {"at", "in", "on", "with", "early", "late"}.isdisjoint(ending.what.tokens)
    names = (ending.what.names if ending.what else new.statement.names) & wanted
    return False if names & old.holds and not is_narrowed and said & _LIGHT_VERBS <= {verb} else None


def _may_end(ending: Found, said: frozenset[str], old: Change, verb: str) -> bool:
    """Whether `old` says something that could end so. An allergy outlasts the eating, and a skill the instrument."""
    if verb in said:
        return True
    if verb in _ATTITUDES or (verb in _OF_PLACES and said & _LIGHT_VERBS):
        return False
    if ending.what and not {"old", "one"}.isdisjoint({*ending.what.tokens} - {*old.statement.tokens}):
        return False
    if verb == _BE and old.clause.is_person and old.clause.predicates:
        described = parse(old.clause.predicates[0].core)
        return described.tokens[:1] in (["a"], ["an"]) or described.terms <= said or bool(old.states or not ending.what)
    return verb in _OF_OWNERS or ending.verb not in _DISPOSING or old.is_marked


def _shifts(new: Change, shift: Found, old: Change) -> bool | None:
    """Whether the same thing has clearly, or doubtfully, got another value of the same type."""
    value = shift.value or new.statement
    topic = shift.what.terms if shift.what else frozenset(() if new.clause.is_speaker else new.clause.nouns)
    topic = (topic or value.terms - _LIGHT_VERBS - (frozenset() if shift.value else value.names)) - _POINTERS
    topic, subject = topic - _MEASURES or topic, old.clause.nouns
    if (topic ^ {*subject}) & PERSONS - (topic & old.holds):
        return None
    is_measured = _have_other_values(value, old.statement)
    if not topic & old.holds:
        has_unit = any(amount.dimension for amount, _ in value.quantities)
        return False if not topic and has_unit and is_measured and new.clause.has_subject_of(old.clause) else None
    if topic - old.holds and {*subject} - topic:  # the board meeting is not the team meeting
        return None
    if is_measured:
        return topic <= old.holds
    if not (topic <= old.holds and old.clause.predicates and old.clause.predicates[0].is_passive):
        return None
    mine, theirs = _names_in(new) - topic, _names_in(old) - topic
    is_its_value = {*subject} == topic or {*subject} <= theirs or subject[-1:] == [*topic]
    if mine and theirs and is_its_value and not mine & theirs:
        return all(old.statement.before.get(name) not in ("near", "with", "from", "to", "by") for name in theirs)
    return None


def _names_in(change: Change) -> set[str]:
    """With a subject that is a name, though any sentence starts with a capital."""
    is_named = len(change.clause.subject) == 1 and not change.clause.is_speaker
    return change.statement.names | {*(change.clause.nouns if is_named else ())}


def _have_other_values(new: Statement, old: Statement) -> bool:
    scales = new.times.keys() & old.times.keys()
    if any(not new.times[scale] & old.times[scale] for scale in scales):
        return True
    if not scales and new.times.keys() & _DAYS and old.times.keys() & _DAYS:
        return True
    pairs = [(a, b) for a, x in new.quantities for b, y in old.quantities if _are_alike(a.dimension, b.dimension, x, y)]
    return bool(pairs) and all(a.excludes(b) for a, b in pairs)


def _are_alike(dimension: str, other_dimension: str, counted: str, other_counted: str) -> bool:
    return (dimension == other_dimension or not (dimension or counted)) and (
        counted == other_counted or not (counted and other_counted)
    )


def _attributes(new: Change, old: Change) -> Iterator[tuple[bool, str]]:
    for name, before in old.states.items():
        if name in new.ends:
            yield new.ends[name].is_clear, name
        elif after := new.sets.get(name):
            mine, theirs = (found.value.terms if found.value else frozenset() for found in (after, before))
            if name == "tool" and (is_one_sort := are_of_one_sort(mine, theirs)) is not None:
                if is_one_sort and not mine & theirs:
                    yield True, name
            elif name == "tool" and not new.shifts:  # `we now use X` may be one more
                continue
            elif mine != theirs if name == "occupation" else not mine & theirs:
                # A town may be in the country that was named before.
                is_sure = after.is_clear and not (theirs & REGIONS and not mine & REGIONS)
                yield is_sure and (name != "home" or _is_a_place(new, old, mine)), name
        elif (
            name != "car"
            and (now := new.states.get(name))
            and now.is_clear
            and now.value
            and before.value
            and not new.is_addition
        ):
            mine, theirs = frozenset(now.value.names), frozenset(before.value.names)
            if mine and theirs and not mine & theirs and REGIONS.isdisjoint(mine) == REGIONS.isdisjoint(theirs):
                yield False, name


def _is_a_place(new: Change, old: Change, value: frozenset[str]) -> bool:
    """One also moves to a product. That is likelier without capitals, or if `we` move and `I` lived there."""
    if value & REGIONS or not {"back", "from", "relocated", "live", "lives", "house"}.isdisjoint(new.statement.tokens):
        return True
    return not new.text.islower() and ("we" not in new.statement.tokens or "i" not in old.statement.tokens)


def _has_other_object(new: Change, old: Change) -> bool:
    """As `I cycle to work` and `I drive to work now`: the two differ in one place, and the newer one says `now`."""
    is_now = not {"now", "instead", "nowadays"}.isdisjoint(new.statement.tokens) or "these days" in new.text.lower()
    if (
        not is_now
        or new.is_addition
        or new.statement.is_negated
        or not (new.clause.predicates and old.clause.predicates)
    ):
        return False
    mine, theirs = (side.holds - _POINTERS - {*side.clause.nouns} for side in (new, old))
    verbs = {side.clause.predicates[0].verb for side in (new, old)}
    has_one_frame = len(verbs) == 1 or len(mine - theirs) == len(theirs - mine) == 1
    return bool(mine & theirs and mine - theirs and theirs - mine and has_one_frame and not verbs & _ADDITIVE)
