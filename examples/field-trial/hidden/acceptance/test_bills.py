import pytest
from bills import split


@pytest.mark.parametrize(
    ("pence", "weights", "shares"),
    [
        (100, [1, 1, 1], [34, 33, 33]),
        (101, [1, 1, 1], [34, 34, 33]),
        (100, [1, 2, 4], [14, 29, 57]),
        (1, [0, 1, 1], [0, 1, 0]),
        (0, [3, 5], [0, 0]),
        (10**18 + 1, [1, 1], [5 * 10**17 + 1, 5 * 10**17]),
    ],
)
def test_leftover_pence_go_to_those_who_lost_most(pence, weights, shares):
    assert split(pence, weights) == shares


def test_a_refund_mirrors_the_bill():
    assert split(-100, [1, 1, 1]) == [-34, -33, -33]


@pytest.mark.parametrize("weights", [[], [0, 0], [2, -1]])
def test_wrong_weights_are_refused(weights):
    with pytest.raises(ValueError):
        split(100, weights)
