"""The three reference players, and the one that is tuned."""

from hearts import HEARTS, POINTS, QUEEN, Player, top_of

Weights = dict[str, dict[str, float]]

_FEATURES = {
    "lead": ("rank", "heart", "high_spade", "suit_length"),
    "follow": ("rank", "takes", "queen"),
    "last": ("rank", "takes", "queen"),
    "discard": ("rank", "heart", "high_spade", "suit_length"),
}
# Each situation has weights of its own. With all at 0, the player picks as `careless` does.
UNTUNED: Weights = {
    f"{phase}_{move}": dict.fromkeys(features, 0.0)
    for phase in ("early", "late")
    for move, features in _FEATURES.items()
}


def careless(legal: list[int], hand: list[int], trick: list[int]) -> int:
    """A hand is in the order of the shuffle, so its first card is a random one."""
    return legal[0]


def timid(legal: list[int], hand: list[int], trick: list[int]) -> int:
    return min(legal, key=_rank)


def ducker(legal: list[int], hand: list[int], trick: list[int]) -> int:
    """It leads low, follows with its highest card that loses, and throws points away."""
    if not trick:
        return min(legal, key=_rank)
    if legal[0] // 13 != trick[0] // 13:
        return max(legal, key=lambda card: (POINTS[card], _rank(card)))
    top = top_of(trick)
    return max([card for card in legal if card < top], default=min(legal))


REFERENCE = (careless, timid, ducker)


def situation(card: int, hand: list[int], trick: list[int]) -> str:
    phase = "early" if len(hand) > 8 else "late"
    if not trick:
        return f"{phase}_lead"
    if card // 13 != trick[0] // 13:
        return f"{phase}_discard"
    return f"{phase}_last" if len(trick) == 3 else f"{phase}_follow"


def weighted(weights: Weights) -> Player:
    """It plays the card whose features have the highest weighted sum."""

    def choose(legal: list[int], hand: list[int], trick: list[int]) -> int:
        w = weights[situation(legal[0], hand, trick)]
        if "takes" in w:
            top = top_of(trick)
            return max(
                legal,
                key=lambda card: (
                    w["rank"] * _rank(card) / 12 + w["takes"] * (card > top) + w["queen"] * (card == QUEEN < top)
                ),
            )
        suits = [card // 13 for card in hand]
        return max(
            legal,
            key=lambda card: (
                w["rank"] * _rank(card) / 12
                + w["heart"] * (card // 13 == HEARTS)
                + w["high_spade"] * (QUEEN <= card <= QUEEN + 2)
                + w["suit_length"] * suits.count(card // 13) / 6
            ),
        )

    return choose


def _rank(card: int) -> int:
    return card % 13
