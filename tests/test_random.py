"""`Random` gives the same answers to plain Python and to compiled code."""

import collections
import statistics

import numpy as np
import pytest

from pyvtable import Array, CompileError, Const, List, Random, Struct, compiled, f64, i64


class Card(Struct):
    rank: i64
    weight: f64 = 0


def play(luck: Random, numbers: Array[i64], cards: Array[Card]) -> f64:
    total = 0.0
    for turn in range(1, 20):
        top = cards[0]
        luck.shuffle(numbers)
        luck.shuffle(cards)
        luck.choice(cards).weight += luck.expovariate(turn) + luck.expovariate()
        dx, dy = luck.choice(((0, 1), (1, 0), (-1, 0.5)))
        total += luck.choice(numbers) * dx + luck.choice(range(5, 5 + 3 * turn, 3)) * dy + top.rank
    return total


def test_compiled_code_draws_what_plain_python_does():
    class PlainCard:
        def __init__(self, rank):
            self.rank, self.weight = rank, 0.0

    def outcome(function, numbers, cards):
        total = function(luck := Random(7), numbers, cards)
        return total, luck.seed, list(numbers), [(card.rank, card.weight) for card in cards]

    plain = outcome(play, list(range(9)), [PlainCard(n) for n in range(6)])
    for function in (play, compiled(play)):
        assert plain == outcome(function, Array(i64, range(9)), Array(Card, map(Card, range(6))))


def test_lists_are_drawn_from_and_shuffled_alike():
    def deal(luck: Random, numbers: List[i64]) -> f64:
        cards, pairs = [Card(n) for n in numbers], [(n, n / 2) for n in numbers]
        luck.shuffle(numbers)
        luck.shuffle(cards)
        luck.shuffle(pairs)
        luck.choice(cards).weight = luck.choice(pairs)[1] + luck.choice([10, 20, 30])
        return sum(at * (card.rank + card.weight) for at, card in enumerate(cards)) + pairs[0][0]

    plain, ours = list(range(9)), List[i64](range(9))
    assert (deal(Random(3), plain), plain) == (compiled(deal)(Random(3), ours), list(ours))


def test_the_draws_have_their_distributions():
    luck, orders = Random(1), collections.Counter()
    for _ in range(6000):
        luck.shuffle(items := [1, 2, 3])
        orders[tuple(items)] += 1
    assert len(orders) == 6 and all(880 < count < 1120 for count in orders.values())
    assert {luck.choice("abc") for _ in range(50)} == set("abc")
    waits = [luck.expovariate(4) for _ in range(6000)]
    assert statistics.mean(waits) == pytest.approx(0.25, rel=0.05)
    assert statistics.median(waits) == pytest.approx(0.1733, rel=0.05)


def test_what_cannot_be_drawn_or_shuffled_raises():
    def pick(luck: Random, numbers: Array[i64]) -> i64:
        return luck.choice(numbers)

    @compiled
    def mix(luck: Random, numbers: Const[Array[i64]]) -> None:
        luck.shuffle(numbers)

    for function in (pick, compiled(pick)):
        with pytest.raises(IndexError, match="empty sequence"):
            function(Random(), Array(i64, 0))
    with pytest.raises(CompileError, match="read-only"):
        mix(Random(), Array(i64, 3))
    for rows in (np.eye(3), np.asarray(Array(Card, 3))):
        with pytest.raises(TypeError, match="Shuffle their indices"):
            Random().shuffle(rows)
