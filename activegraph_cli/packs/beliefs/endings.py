"""Whether an ending, such as `I sold the Civic`, is that of what a belief says."""

from .change import Found, StatedChange
from .lexicon import covers, term, terms
from .statement import parse

# To stop using, having or doing a thing is to stop any of these.
LIGHT_VERBS = terms(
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
ATTITUDES = terms("like hate miss know prefer remember want admire recommend respect")
# They change things for others.
AGENTS = terms("doctor dentist landlord boss manager")
BE = term("be")
POINTERS = terms("i we my our me us his her their old new current")


def ends(new: StatedChange, ending: Found, old: StatedChange) -> bool | None:
    """Whether the ending is clearly, or doubtfully, that of what `old` says. None means that it is not."""
    said = ending.what.terms if ending.what else frozenset(new.clause.nouns)
    wanted = said - POINTERS - LIGHT_VERBS or said - POINTERS
    verb = old.clause.verb
    if "home" in new.sets and "home" not in old.states:  # who has left Leeds may still work there
        return None
    if not wanted or old.statement.is_negated or not may_end(ending, said, old, verb):
        return None
    if any(new.statement.sequence.count(word) > 1 for word in wanted) and ending.what and ending.what.quantities:
        return None  # from one version of it to another
    if ending.what and any(not values & old.statement.times.get(s, set()) for s, values in ending.what.times.items()):
        return None
    is_own = new.clause.is_speaker or ending.is_for_speaker or not ending.what or is_agent(new)
    is_we = "we" in new.statement.tokens
    is_its_subject = is_own and not wanted.isdisjoint(old.clause.nouns[:1]) and not old.endings
    is_same_subject = old.clause.is_speaker if is_own else new.clause.has_subject_of(old.clause)
    is_ours = is_own and (not old.clause.is_person or not ending.what) and (is_we or bool(old.holds & POINTERS))
    if not (is_its_subject or is_same_subject or is_ours):
        return None
    if all(covers(word, old.holds) for word in wanted):
        has_its_verb = (verb in LIGHT_VERBS and not wanted <= LIGHT_VERBS) or (
            verb in said and said - POINTERS != {"drink"}
        )
        has_its_verb |= old.is_marked or (is_we and wanted <= old.statement.names)
        is_its_value = is_ours and verb == BE and old.holds - {*old.clause.nouns} - POINTERS <= wanted
        is_all = ending.scope - POINTERS - _EVERYTHING <= old.holds
        return ending.is_clear and is_all and (is_its_subject or is_its_value or (is_same_subject and has_its_verb))
    # A name is enough, unless more is said of where or how, as in `left my Kindle at the cafe`.
    is_narrowed = ending.what and not {"at", "in", "on", "with", "for", "early", "late"}.isdisjoint(ending.what.tokens)
    names = (ending.what.names if ending.what else new.statement.names) & wanted
    return False if names & old.holds and not is_narrowed and said & LIGHT_VERBS <= {verb} else None


def may_end(ending: Found, said: frozenset[str], old: StatedChange, verb: str) -> bool:
    """Whether `old` says something that could end so. An allergy outlasts the eating, and a skill the instrument."""
    if verb in said:
        return True
    if verb in ATTITUDES or (verb in _OF_PLACES and said & LIGHT_VERBS):
        return False
    if ending.what and not {"old", "one"}.isdisjoint({*ending.what.tokens} - {*old.statement.tokens}):
        return False
    if verb == BE and old.clause.is_person and old.clause.predicates:
        described = parse(old.clause.predicates[0].core)
        return described.tokens[:1] in (["a"], ["an"]) or described.terms <= said or bool(old.states or not ending.what)
    return verb in _OF_OWNERS or ending.verb not in _DISPOSING or old.is_marked


def is_agent(change: StatedChange) -> bool:
    """Whether its subject changes things for the speaker, and has not just given up something of its own."""
    is_agent = not AGENTS.isdisjoint(change.clause.nouns) or change.statement.tokens[:1] == ["they"]
    return is_agent and change.clause.verb not in terms("quit stop give sell leave")
