import pytest
from shares import split

CASES = [(9, [1, 2], [3, 6]), (10, [1, 2], [3, 7]), (1, [1, 1], [1, 0]), (-1, [1, 1], [-1, 0]), (5, [0, 1], [0, 5])]


@pytest.mark.parametrize(("cents", "weights", "expected"), CASES)
def test_shares(cents, weights, expected):
    assert split(cents, weights) == expected


@pytest.mark.parametrize("weights", [[], [0], [2, -1]])
def test_bad_weights(weights):
    with pytest.raises(ValueError):
        split(1, weights)
