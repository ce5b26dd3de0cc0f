"""Hearts for four, without passing or shooting the moon. A heart costs 1 point, and the queen of spades 13."""

import random
from collections.abc import Callable, Sequence
from typing import NamedTuple

# A card is its suit times 13, plus its rank from 0 for the two to 12 for the ace.
SPADES, HEARTS = 2, 3
QUEEN = SPADES * 13 + 10
POINTS = [13 if card == QUEEN else int(card // 13 == HEARTS) for card in range(52)]
DEALS = 4

# It is given the cards that it may play, its hand, and the trick so far.
Player = Callable[[list[int], list[int], list[int]], int]


class Trick(NamedTuple):
    """`cards` are in the order of play. `hand` is what seat 0 held before it."""

    leader: int
    cards: list[int]
    winner: int
    hand: list[int]


def top_of(cards: list[int]) -> int:
    suit = cards[0] // 13
    return max([card for card in cards if card // 13 == suit])


def play(seed: int, players: Sequence[Player]) -> list[list[Trick]]:
    """A game's deals. Each seat leads one, and the cards depend on the seed alone."""
    dice, deals = random.Random(seed), []
    for leader in range(DEALS):
        deck = sorted(range(52), key=lambda _: dice.random())
        deals.append(_deal([deck[seat::4] for seat in range(4)], leader, players))
    return deals


def totals(deals: list[list[Trick]]) -> list[int]:
    points = [0] * 4
    for tricks in deals:
        for trick in tricks:
            points[trick.winner] += points_in(trick.cards)
    return points


def points_in(cards: list[int]) -> int:
    return sum([POINTS[card] for card in cards])


def _deal(hands: list[list[int]], leader: int, players: Sequence[Player]) -> list[Trick]:
    tricks, hearts_broken = [], False
    for _ in range(13):
        cards: list[int] = []
        before = hands[0][:]
        for turn in range(leader, leader + 4):
            hand = hands[turn % 4]
            if cards:
                suit = cards[0] // 13
                legal = [card for card in hand if card // 13 == suit] or hand
            else:
                legal = hand if hearts_broken else [card for card in hand if card // 13 != HEARTS] or hand
            cards.append(players[turn % 4](legal, hand, cards) if len(legal) > 1 else legal[0])
            hand.remove(cards[-1])
        hearts_broken = hearts_broken or max(cards) // 13 == HEARTS
        tricks.append(Trick(leader, cards, (leader + cards.index(top_of(cards))) % 4, before))
        leader = tricks[-1].winner
    return tricks
