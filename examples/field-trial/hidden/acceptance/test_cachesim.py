import random

import pytest
from cachesim import hits

# At capacities 1, 3 and 7, on a trace that the agent has not seen.
EXPECTED = {"fifo": [48, 116, 233], "lru": [48, 127, 234], "lfu": [48, 144, 246], "opt": [48, 201, 310]}


@pytest.mark.parametrize("policy", EXPECTED)
def test_hits(policy):
    draw = random.Random(8).random
    keys = [f"k{int(15 * draw() ** 2)}" for _ in range(400)]
    assert [hits(policy, list(keys), capacity) for capacity in (1, 3, 7)] == EXPECTED[policy]
    assert hits(policy, [], 2) == 0


@pytest.mark.parametrize(("policy", "capacity"), [("mru", 2), ("lru", 0)])
def test_bad_arguments(policy, capacity):
    with pytest.raises(ValueError):
        hits(policy, ["a"], capacity)
