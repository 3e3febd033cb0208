"""Searching segments, and the chunks in which a register unit keeps them."""

import itertools
import random

import pytest
from librt.vecs import vec
from mypy_extensions import i64
from random_functions import random_function

import regalloc_ml as ra
from regalloc_ml.greedy.liveness.indexes import INDEX_BITS
from regalloc_ml.greedy.liveness.ranges import advance, find_near, find_segment
from regalloc_ml.greedy.liveness.unions import Unions

POINTS = 512
STEP = (1 << INDEX_BITS) // POINTS


def flat(pairs, step=1):
    return vec[i64]([number for start, end in pairs for number in (start * step, end * step, 0)])


@pytest.mark.parametrize("count", [0, 1, 2, 7, 20])
def test_every_search_finds_the_first_segment_that_ends_later(count):
    segments = flat((3 * number, 3 * number + 2) for number in range(count))
    for index in range(-1, 3 * count + 2):
        wanted = 3 * sum(3 * number + 2 <= index for number in range(count))
        assert find_segment(segments, index) == wanted
        assert {find_near(segments, guess, index) for guess in range(0, 3 * count + 7, 3)} == {wanted}
        for start in range(0, 3 * count + 1, 3):
            assert advance(segments, start, index) == max(start, wanted)


@pytest.mark.parametrize("rows", [100, 4_000, 100_000])
def test_chunks_answer_as_a_table_of_points_does(rows):
    chance, unions, held, owners = random.Random(rows), Unions(2, rows), {}, {}
    for owner in range(600):
        start, reach = chance.randrange(POINTS - 100), chance.choice([6, 20, 100])
        ends = sorted(chance.sample(range(start, start + reach), 2 * chance.randint(1, 3)))
        pairs = list(zip(ends[::2], ends[1::2], strict=True))
        points = list(itertools.chain.from_iterable(itertools.starmap(range, pairs)))
        met = list(dict.fromkeys(owners[point] for point in points if point in owners))
        segments = flat(pairs, STEP)
        assert unions.overlaps(1, segments) == bool(met) and not unions.overlaps(0, segments)
        assert list(unions.owners_met(1, segments, 3, vec[i64]())) == met[:3]
        if not met:
            unions.add(1, segments, owner)
            held[owner], owners = segments, owners | dict.fromkeys(points, owner)
        elif chance.random() < 0.3:
            unions.remove(1, held.pop(met[0]), met[0])
            owners = {point: other for point, other in owners.items() if other != met[0]}
        assert unions.is_used(1) == bool(held)
        unions = unions.copy()


def test_respacing_a_large_function_changes_nothing():
    function = random_function(1, block_count=150)
    assert function.row_count > 1024
    episode = ra.Episode(function, None, ())
    for step in range(100, 2000, 100):
        episode.run_to(step)
        episode.greedy.state.indexes.is_crowded = True
    assert episode.finish().score == ra.run_episode(function).score
