"""Variable elimination against trying every choice."""

import itertools
import random

import pytest
from librt.vecs import vec
from mypy_extensions import i64

from regalloc_ml.refine.placement.elimination import MAX_OPTIONS, Elimination


def solve(counts, edges, seed):
    """What it found, the true cost of its choice, and the true least cost."""
    rng, elimination = random.Random(seed), Elimination()
    elimination.begin(vec[i64](counts))
    own = [[float(rng.randrange(9)) for _ in range(count)] for count in counts]
    for node, costs in enumerate(own):
        for option, cost in enumerate(costs):
            elimination.own[node * MAX_OPTIONS + option] = cost
    tables = []
    for first, second in edges:
        table = [float(rng.randrange(20)) for _ in range(counts[first] * counts[second])]
        start = elimination.add_table(first, second)
        for at, cost in enumerate(table):
            elimination.entries[start + at] = cost
        tables.append(table)

    def cost_of(choice):
        pairs = zip(edges, tables, strict=True)
        between = sum(
            table[choice[first] * counts[second] + choice[second]] for (first, second), table in pairs
        )
        return between + sum(own[node][option] for node, option in enumerate(choice))

    found = elimination.solve()
    return found, cost_of(list(elimination.choice)), min(map(cost_of, itertools.product(*map(range, counts))))


@pytest.mark.parametrize(
    "edges",
    [
        [],
        [(0, 1), (1, 2), (2, 3), (3, 4), (4, 5)],
        [(0, 1), (1, 0), (1, 2), (2, 3), (3, 1), (3, 4), (4, 5), (5, 0)],
        [*itertools.combinations(range(4), 2), (3, 4), (4, 5), (5, 0)],
        [(first, second) for first in range(3) for second in range(3, 6)],
    ],
    ids=["apart", "chain", "nested loops", "four together", "three by three"],
)
def test_narrow_graphs_are_solved_exactly(edges):
    for seed in range(5):
        counts = random.Random(seed).choices([1, 2, 3, 4], k=6)
        found, chosen, least = solve(counts, edges, seed)
        assert found == chosen == least


def test_a_dense_graph_gets_a_choice_that_costs_what_is_said():
    for seed in range(5):
        found, chosen, least = solve([3] * 7, list(itertools.combinations(range(7), 2)), seed)
        assert found == chosen >= least
