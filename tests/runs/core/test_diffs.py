import pytest

from runs.core.diffs import diff_words


@pytest.mark.parametrize(
    ("before", "after", "changed"),
    [
        ("Read it. Then sum all of it.", "Guess. Then sum all of it.", [["Read it"], ["Guess"]]),
        ("Ask before you spend.", "Ask me before you pay.", [["spend"], ["me", "pay"]]),
        ("one two", "one  two", [[" "], ["  "]]),
    ],
    ids=["a word that recurs", "words in two places", "only a space"],
)
def test_only_the_words_that_changed_are_marked(before, after, changed):
    lines = diff_words(before, after)
    assert ["".join(text for _, text in line.parts) for line in lines] == [before, after]
    assert [[text for is_changed, text in line.parts if is_changed] for line in lines] == changed
