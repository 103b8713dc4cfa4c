from ranges import merge


def test_overlapping():
    assert merge([(1, 4), (2, 6)]) == [(1, 6)]


def test_touching():
    assert merge([(1, 2), (2, 3)]) == [(1, 3)]


def test_unsorted():
    assert merge([(5, 6), (1, 2)]) == [(1, 2), (5, 6)]


def test_one_inside_another():
    assert merge([(1, 10), (2, 3)]) == [(1, 10)]
