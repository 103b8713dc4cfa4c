import pytest
from shares import split


def test_leftover_cents_follow_the_loss_and_then_the_order():
    assert split(100, [3, 2, 1]) == [50, 33, 17]
    assert split(11, [1, 1, 1, 1]) == [3, 3, 3, 2]
    assert split(2, [1, 3]) == [1, 1]


def test_refunds_and_zeros():
    assert split(-100, [1, 1, 1]) == [-34, -33, -33]
    assert split(1, [0, 1, 1]) == [0, 1, 0]
    assert split(0, [2, 5]) == [0, 0]


def test_large_amounts_are_exact():
    assert split(3 * 10**20 + 4, [1, 2]) == [10**20 + 1, 2 * 10**20 + 3]


@pytest.mark.parametrize("weights", [[], [0, 0], [5, -1]])
def test_bad_weights(weights):
    with pytest.raises(ValueError):
        split(10, weights)
