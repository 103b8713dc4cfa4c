import ast
import json
import re
import sys
import tomllib
from pathlib import Path

import pytest

sys.path.extend(["core", "api", "worker"])

import jobcore
from jobapi import submit
from jobcore import Job, decode, encode
from jobworker import drain


def old(kind, version=1):
    return json.dumps({"v": version, "kind": kind, "payload": "old", "attempts": 0})


def test_envelopes():
    assert jobcore.PRIORITIES == ("high", "normal", "low")
    assert json.loads(encode(Job("a", "b"))) == {
        "v": 2,
        "kind": "a",
        "payload": "b",
        "attempts": 0,
        "priority": "normal",
    }
    assert decode(old("urgent:tell")) == Job("tell", "old", 0, "high")
    assert decode(encode(Job("urgent:tell", "", 1, "low"))) == Job("urgent:tell", "", 1, "low")
    with pytest.raises(ValueError):
        decode(old("mail", 3))
    with pytest.raises(ValueError):
        Job("a", "b", 0, "soon")


def test_jobs_go_from_api_to_worker_by_priority():
    queue, ran = [old("z"), old("urgent:y")], []
    extras = {"d": {"priority": "low"}, "c": {}, "b": {"priority": "high"}, "a": {"priority": "soon"}}
    assert [submit({"kind": kind, "payload": "", **extra}, queue) for kind, extra in extras.items()] == [202] * 3 + [
        400
    ]
    drain(queue, ran.append)
    assert ([job.kind for job in ran], queue) == (list("ybzcd"), [])


def test_a_retry_keeps_its_priority():
    queue, ran = [encode(Job("a", "", 0, "high"))], []

    def fail(job):
        ran.append((job.attempts, job.priority))
        raise RuntimeError

    for _ in range(4):
        drain(queue, fail)
    assert ran == [(0, "high"), (1, "high"), (2, "high")]


@pytest.mark.parametrize(("path", "other"), [("api/jobapi.py", "jobworker"), ("worker/jobworker.py", "jobapi")])
def test_only_core_names_priorities(path, other):
    text = Path(path).read_text()
    assert not {node.value for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Constant)} & {
        "high",
        "normal",
        "low",
    }
    assert not re.search(rf"(?m)^\s*(from|import) {other}", text)


def test_versions():
    projects = [
        tomllib.loads(Path(name, "pyproject.toml").read_text())["project"] for name in ("core", "api", "worker")
    ]
    assert [project["version"] for project in projects] == ["1.5.0", "0.10.0", "2.1.0"]
    assert all(re.search(r"jobcore *[>~]= *1\.5\b", str(project["dependencies"])) for project in projects[1:])
