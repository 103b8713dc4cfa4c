import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
BARE = "try: pass\nexcept: pass\n"
WIDE = """\
class A:
    def fits(self, a, b, c, d, e, *args, **kwargs): pass
    async def wide(self, a, /, b, c, d, *, e, f): pass
"""
RULES = {
    "except": (BARE + "try: pass\nexcept OSError: pass\n", "2 N001"),
    "defaults": ("async def f(a=[], b=(),\n  *, c={}, d, e={1}):\n  return lambda x=[]: x\n", "1 N002, 2 N002, 2 N002"),
    "parameters": (WIDE, "3 N003"),
    "imports": ("import os.path, re as r\nfrom a import (b,\n  c)\nos.sep, b, re\nc = 1\n", "1 N004, 2 N004"),
    "exempt imports": ("from __future__ import annotations\nfrom a import *\nimport b, c\n__all__ = ['b']\n", "3 N004"),
    "todo": ("# TODO(12) ok\na = '# TODO'\nb = 1  # TODO: soon\n# TODO(me)\n# MASTODON\n", "3 N005, 4 N005"),
    "off": (
        "import a  # nitpick: off\nimport b  # nitpick: off N001, N004\nimport c  # nitpick: off N001\n"
        "import d; e = '# nitpick: off'\n",
        "3 N004, 4 N004",
    ),
}


@pytest.fixture
def run(tmp_path):
    def run(arguments, files=None):
        for name, text in (files or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        command, variables = (
            [sys.executable, "-m", "nitpick", *arguments.split()],
            os.environ | {"PYTHONPATH": str(ROOT)},
        )
        return subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)

    return run


def places(done):
    assert done.returncode == bool(done.stdout) and "Traceback" not in done.stderr, done.stderr
    return ", ".join(
        re.fullmatch(r"(\S+: \w+) .+", line)[1].replace("a.py:", "").replace(": ", " ")
        for line in done.stdout.splitlines()
    )


@pytest.mark.parametrize("rule", RULES)
def test_rule(run, rule):
    assert places(run("a.py", {"a.py": RULES[rule][0]})) == RULES[rule][1]


def test_folders_order_and_broken_files(run):
    files = {
        "s/z.py": "\n" * 8 + "import a\nimport b\n",
        "s/in/b.py": "import a\ndef (\n",
        "s/.old/c.py": BARE,
        "s/d.txt": BARE,
    }
    assert places(run("s/z.py s", files)) == "s/in/b.py:2 N000, s/z.py:9 N004, s/z.py:10 N004"


def test_clean_code_is_not_run(run):
    done = run("a.py --format json", {"a.py": "raise SystemExit(9)\n"})
    assert (done.returncode, json.loads(done.stdout)) == (0, [])


def test_configuration(run):
    assert (
        places(run("a.py", {"a.py": WIDE + BARE, "nitpick.toml": "max_args = 4\nignore = ['N001']"}))
        == "2 N003, 3 N003"
    )
    assert places(run("a.py --config wide.toml", {"wide.toml": "max_args = 6"})) == "5 N001"


def test_a_baseline_survives_moved_lines(run):
    before = run("a.py --format json", {"a.py": BARE}).stdout
    assert [(item["path"], item["line"], item["code"], bool(item["message"])) for item in json.loads(before)] == [
        ("a.py", 2, "N001", True)
    ]
    assert (
        places(run("a.py b.py --baseline old", {"old": before, "a.py": "\n" + BARE * 2, "b.py": BARE}))
        == "5 N001, b.py:2 N001"
    )


def test_plugins(run):
    plugin = "def check(tree):\n    for node in tree.body:\n        yield node.lineno, '{}', 'seen'\n"
    files = {f"{code}.py": plugin.format(code) for code in ("X100", "X200", "X300")}
    files |= {"a.py": "a = 1\nb = 2  # nitpick: off X100\n", "nitpick.toml": "ignore = ['X300']"}
    assert places(run("a.py --plugin X200.py --plugin X100.py --plugin X300.py", files)) == "1 X100, 1 X200, 2 X200"


@pytest.mark.parametrize(
    "extra", ["no.py", "--config no", "--config bad", "--config odd", "--baseline no", "--plugin no.py"]
)
def test_mistakes(run, extra):
    done = run(f"a.py {extra}", {"a.py": "", "bad": "= 1", "odd": "colour = 1"})
    assert done.returncode == 2 and done.stderr and "Traceback" not in done.stderr
