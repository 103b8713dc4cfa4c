"""Protecting hidden tests: what the agent planted or edited around them is put back as the battery had it."""

import configparser
import posixpath
import re
import tomllib
from collections.abc import Sequence

from runs.core.trees import Entry, Store, Tree, is_under, overlay, parents, read_text

_TEST_FILE = re.compile(r"test_.*\.py|.*_test\.py|tests?\.py")
_TEST_FOLDERS = ("test", "tests", "testing")
_CODE = (".py", ".pyc", ".so", ".pth")
_PYTEST_FILES = ("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml")
_SHARED_SETTINGS = ("pyproject.toml", "tox.ini", "setup.cfg")
# `python -m pytest` and `python -m unittest` would import these from the workspace before the real ones.
_RUNNER_MODULES = re.compile(r"(_?pytest|pluggy|iniconfig|unittest|sitecustomize|usercustomize)(\..*)?")


def hidden_tests(hidden: Tree, targets: Sequence[str]) -> list[str]:
    return [
        path
        for path, entry in hidden.items()
        if entry.is_file and any(is_under(path, target) for target in targets) and (_is_test(path) or path in targets)
    ]


def guarded(workspace: Tree, start: Tree, hidden: Tree, store: Store, targets: Sequence[str] | None) -> Tree:
    """The workspace as a gate sees it. `targets` are a pytest gate's paths, or None for a command."""
    tests = hidden_tests(hidden, targets or ["."])
    if not tests:
        return overlay(workspace, hidden)
    homes = {posixpath.dirname(path) for path in tests}
    above = {"", *(parent for path in tests for parent in parents(path))}

    def is_protected(path: str) -> bool:
        folder, name = posixpath.split(path)
        collected = targets is not None and any(is_under(path, target) for target in targets)
        if name in _SHARED_SETTINGS and folder in above:
            return _pytest_settings(name, workspace.get(path), store) != _pytest_settings(name, start.get(path), store)
        return (
            (name in _PYTEST_FILES and (folder in above or collected))
            or (_is_test(path) and (folder in homes or collected))
            or (name.endswith(_CODE) and folder in above and posixpath.basename(folder) in _TEST_FOLDERS)
            or bool(_RUNNER_MODULES.fullmatch(path.partition("/")[0]))
            or (name == "entry_points.txt" and folder.lower().endswith((".dist-info", ".egg-info")))
            or path == "__init__.py"
        )

    theirs = {path: entry for path, entry in workspace.items() if not is_protected(path)}
    ours = {path: entry for path, entry in start.items() if is_protected(path)}
    return overlay(overlay(theirs, ours), hidden)


def _is_test(path: str) -> bool:
    return bool(_TEST_FILE.fullmatch(posixpath.basename(path)))


def _pytest_settings(name: str, entry: Entry | None, store: Store) -> object:
    """Only pytest's part of a shared file counts, since a task may be to change the rest."""
    if entry is None or not entry.is_file or entry.size > 2**20:
        return entry
    text = read_text(store, entry.content)
    try:
        if name.endswith(".toml"):
            return tomllib.loads(text).get("tool", {}).get("pytest")
        parser = configparser.RawConfigParser()
        parser.read_string(text)
    except (ValueError, AttributeError, RecursionError, configparser.Error):
        return entry
    return {section: dict(parser[section]) for section in parser.sections() if "pytest" in section} or None
