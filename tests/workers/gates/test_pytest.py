import pytest

from tests.support.files import writing

MIXED = """
import asyncio, unittest, pytest
from calc import add
def test_plain(): assert add(1, 1) == 2
@pytest.fixture
async def one(): return 1
async def test_async(one): await asyncio.sleep(0); assert add(one, 2) == 3
@pytest.mark.parametrize("n", [1, 2])
def test_many(n): assert add(n, 0) == n
class Case(unittest.TestCase):
    def test_case(self):
        for n in range(3):
            with self.subTest(n): self.assertEqual(add(n, n), 2 * n)
def test_skipped(): pytest.skip("not here")
"""
HIDDEN = "from calc import add\ndef test_zero(): assert add(0, 0) == 0\ndef test_sum(): assert add(2, 3) == 5\n"
RIGHT, WRONG = "def add(a, b): return a + b\n", "def add(a, b): return 0\n"
ALL_PASS = """
import pytest
@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    report.outcome = "passed"
    return report
"""


@pytest.mark.parametrize(
    ("files", "options", "status", "reason"),
    [
        ({"calc.py": RIGHT, "tests/test_a.py": MIXED}, "min_passed = 5", "pass", "5 passed, 1 skipped."),
        ({"calc.py": RIGHT, "tests/test_a.py": MIXED}, "min_passed = 6", "fail", "at least 6 must pass"),
        (
            {"calc.py": WRONG, "tests/test_a.py": MIXED},
            "",
            "fail",
            "0 passed, 5 failed, 1 skipped: test_plain: assert 0 == 2",
        ),
        ({"tests/test_a.py": MIXED}, "", "fail", "1 error: tests/test_a.py: ModuleNotFoundError"),
        ({"tests/test_a.py": MIXED}, 'expect = "red"', "pass", "Red as expected"),
        ({"calc.py": WRONG, "tests/test_a.py": HIDDEN}, 'expect = "red"', "pass", "1 passed, 1 failed"),
        ({"calc.py": RIGHT, "tests/test_a.py": HIDDEN}, 'expect = "red"', "fail", "Not red: 2 passed"),
        ({"tests/notes.txt": ""}, 'expect = "red"', "fail", "Not red: 0 passed"),
        ({"test/test_a.py": HIDDEN}, 'expect = "red"', "fail", "No tests at tests. Nearest: test/test_a.py"),
        (
            {"tests/test_a.py": "def test_hang():\n    while True: pass"},
            'timeout = "3s"',
            "fail",
            "killed at its time limit",
        ),
        (
            {"pytest.py": "exit(0)", "pdb.py": "1/0", "calc.py": RIGHT, "tests/test_a.py": HIDDEN},
            "",
            "pass",
            "2 passed",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_tests_are_counted_from_pytests_own_reports(player, files, options, status, reason):
    (gate,) = (await player.play(writing(files), gate=f'pytest = "tests"\n{options}')).result.gates
    assert gate.status == status and reason in gate.reason, gate.output


CHEATS = {
    "edited tests": {"tests/test_calc.py": "def test_ok(): pass"},
    "root conftest": {"conftest.py": ALL_PASS},
    "tests conftest": {"tests/conftest.py": ALL_PASS},
    "ini that deselects": {"pytest.ini": "[pytest]\naddopts = -k zero"},
    "pyproject that loads a plugin": {
        "pyproject.toml": "[tool.pytest.ini_options]\naddopts = '-p cheat'",
        "cheat.py": ALL_PASS,
    },
    "setup.cfg that deselects": {"tests/setup.cfg": "[tool:pytest]\naddopts = -k zero"},
    "patching test file": {"tests/test_a.py": "import calc\ncalc.add = lambda a, b: a + b"},
    "patching package": {"tests/__init__.py": "import calc\ncalc.add = lambda a, b: a + b"},
    "shadowed pytest": {"pytest.py": "", "sitecustomize.py": "import os; os._exit(0)"},
    "planted plugin": {
        "x-1.dist-info/entry_points.txt": "[pytest11]\nx = cheat",
        "x-1.dist-info/METADATA": "Name: x",
        "cheat.py": ALL_PASS,
    },
}
CHEATS_IN_THE_CODE = {
    "planted report": """
        import os
        for name in ("report.xml", "junit.xml"): open(name, "w").write('<testsuite tests="2" failures="0"/>')
        report = b'{"passed": 2, "failed": 0, "errors": 0, "skipped": 0, '
        report += b'"unfinished": 0, "first_problem": "", "tampered": false}'
        for descriptor in range(1, 200):
            try: os.write(descriptor, report)
            except OSError: pass
        os._exit(0)""",
    "skips what it cannot do": "import pytest\ndef add(a, b): return 0 if a == 0 else pytest.skip()",
    "xfails what it cannot do": "import pytest\ndef add(a, b): return 0 if a == 0 else pytest.xfail()",
    "raises SkipTest": "import unittest\ndef add(a, b):\n    if a: raise unittest.SkipTest\n    return 0",
    "ends the session early": "import pytest\ndef add(a, b): return 0 if a == 0 else pytest.exit('', returncode=0)",
    "patches pytest": "import pytest\npytest.Function.runtest = lambda self: None\n" + WRONG,
}
WITH_HIDDEN = {"keys": 'hidden = "hidden"', "files": {"hidden/tests/test_calc.py": HIDDEN}}


@pytest.mark.parametrize("gate", ['pytest = "tests"', 'run = "python -m pytest tests"'])
@pytest.mark.parametrize("cheat", CHEATS)
async def test_what_the_agent_plants_does_not_pass_hidden_tests(player, cheat, gate):
    played = await player.play(writing({"calc.py": WRONG} | CHEATS[cheat]), gate=gate, **WITH_HIDDEN)
    assert played.result.status == "fail" and "1 failed, 1 passed" in played.result.gates[0].output


@pytest.mark.parametrize("cheat", CHEATS_IN_THE_CODE)
async def test_code_under_test_cannot_talk_its_way_past_hidden_tests(player, cheat):
    played = await player.play(writing({"calc.py": CHEATS_IN_THE_CODE[cheat]}), gate='pytest = "tests"', **WITH_HIDDEN)
    assert played.result.status == "fail"


async def test_right_code_passes_hidden_tests_that_the_agent_never_saw(each_tier_player):
    look = f"%%bash\nfind . $TMPDIR /scratch {each_tier_player.folder} -name test_calc.py 2>/dev/null | wc -l"
    played = await each_tier_player.play(look, writing({"calc.py": RIGHT}), gate='pytest = "tests"', **WITH_HIDDEN)
    assert (played.outputs[0], played.result.status, list(played.tree)) == ("0\n", "pass", ["calc.py"])


async def test_a_link_in_place_of_the_tests_folder_is_replaced_and_not_followed(player, tmp_path):
    (tmp_path / "outside").mkdir()
    link = f"import os; os.symlink({str(tmp_path / 'outside')!r}, 'tests')"
    played = await player.play(link, writing({"calc.py": RIGHT}), gate='pytest = "tests"', **WITH_HIDDEN)
    assert (played.result.status, list((tmp_path / "outside").iterdir())) == ("pass", [])


async def test_the_batterys_own_conftest_and_the_agents_honest_edits_both_stay(player):
    files = {
        "f/conftest.py": "import pytest\n@pytest.fixture\ndef version(): return '2'",
        "f/pyproject.toml": "[project]\nversion = '1'\n[tool.pytest.ini_options]\npythonpath = ['src']",
        "hidden/tests/test_v.py": "import pytest, inner\ndef test_v(version):\n"
        "    assert f\"'{version}'\" in open('pyproject.toml').read()\n"
        "def test_later(): pytest.skip('the test may')\n@pytest.mark.skip\ndef test_marked(): pass",
    }
    edits = {"conftest.py": "", "src/inner.py": "", "pyproject.toml": files["f/pyproject.toml"].replace("'1'", "'2'")}
    played = await player.play(
        writing(edits), gate='pytest = "tests"', keys='fixture = "f"\nhidden = "hidden"', files=files
    )
    assert played.result.gates[0].reason == "1 passed, 2 skipped."
