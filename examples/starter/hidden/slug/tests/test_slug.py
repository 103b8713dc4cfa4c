import pytest
from slug import slug


@pytest.mark.parametrize(
    ("title", "expected"),
    [
        ("Hello World", "hello-world"),
        ("  Two   spaces ", "two-spaces"),
        ("Tack, saddle & bridle!", "tack-saddle-bridle"),
        ("Café crème", "cafe-creme"),
        ("Route 66", "route-66"),
    ],
)
def test_slug(title, expected):
    assert slug(title) == expected
