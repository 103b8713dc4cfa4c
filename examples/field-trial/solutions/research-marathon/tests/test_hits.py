import pytest
from cachesim import hits

CASES = {"abaca": {"fifo": 1, "lru": 2, "opt": 2}, "aabca": {"lru": 1, "lfu": 2, "opt": 2}}


@pytest.mark.parametrize(("keys", "policy"), [(keys, policy) for keys in CASES for policy in CASES[keys]])
def test_hits(keys, policy):
    assert hits(policy, list(keys), 2) == CASES[keys][policy]
