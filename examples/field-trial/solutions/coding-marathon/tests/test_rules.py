import pytest
from nitpick.rules import review

SOURCES = {
    "N001": "try: pass\nexcept: pass",
    "N002": "def f(a=[]): pass",
    "N003": "def f(a, b, c, d, e, g): pass",
    "N004": "import os",
    "N005": "pass  # TODO",
}
COMMENTS = {"": True, "# nitpick: off": False, "# nitpick: off {}": False, "# nitpick: off X1": True}


@pytest.mark.parametrize("code", SOURCES)
@pytest.mark.parametrize("comment", COMMENTS)
def test_each_rule_fires_unless_it_is_switched_off(code, comment):
    found = review(f"{SOURCES[code]}  {comment.format(code)}\n".encode())
    assert [item[1] for item in found] == ([code] if COMMENTS[comment] else [])
