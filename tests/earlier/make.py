"""Keep what this version writes, for every later one to open: `python -m tests.earlier.make NAME`.

It runs real commands and sandboxes against the scripted model. What is kept already is never made again.
"""

import json
import os
import shutil
import socket
import sqlite3
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import django

from tests.earlier.opening import KEPT, opened
from tests.support.endpoint import Endpoint
from tests.support.files import WRITE_DONE, task, write
from tests.support.installation import Installation
from workers.scripted import Step


def work(tackroom):
    from tests.support.outside import harbor_trial, put

    def battery(name):
        tree = task("tree", "trace = { min_children = 1, max_abandoned = 0 }", 'solution = "solve.sh"')
        copy = task("copy", f'run = "cmp {name} expected.txt"', 'fixture = "start"\nhidden = "hidden"')
        files = {"start/seed.txt": "Seed.", "hidden/expected.txt": "Seed.", "solve.sh": "true"}
        return tackroom.battery(tree + copy, files)

    endpoint = tackroom.endpoint
    endpoint.script("tree", "await rlm('Help out', name='helper')", Step(code=WRITE_DONE, after="children have ended"))
    endpoint.script("Help out", "print('long ' * 20_000)", "await agent_message.send('Done.', receiver_role='parent')")
    endpoint.script("copy", "open('copy.txt', 'w').write(open('seed.txt').read())")
    tick = (
        "open('diary.md', 'w').write('Day 1.'); await plan.add('Look around'); await memory.remember('Ada likes tea.')"
    )
    endpoint.script("This is your first tick", tick, "await propose('SOUL.md', 'Be curious.', why='It would help.')")
    tackroom.json("init", "agent", "scout", "--model", "openai/test")
    tackroom.json("agent", "add", "scout")
    tackroom.run(battery("wrong.txt"), "--agent", "scout", status=1)
    tackroom.json("rescore", 1, "--battery", battery("copy.txt"), "--why", "The gate named the wrong file.")
    tackroom.run(battery("copy.txt"))
    tackroom.json("rerun", 2, "--task", "copy")
    tackroom.json("agent", "tick", "scout")
    for decision in ("approve", "reject"):
        edit = write(tackroom.folder / decision, {f"notes/{decision}.md": f"A note to {decision}."})
        tackroom.json(
            decision, tackroom.json("propose", "scout", "--from", edit, "--why", "To see.")["id"], "--why", "Seen."
        )
    trials = {f"{name}/result.json": harbor_trial(name, {"reward": score}) for score, name in enumerate("ab")}
    tackroom.json("import", put(tackroom.folder / "job", {"result.json": {"n_total_trials": 2}, **trials}))
    tackroom.end_processes()


def anonymise(database, replacements):
    with closing(sqlite3.connect(database, isolation_level=None)) as rows:
        for (table,) in rows.execute(
            "SELECT name FROM sqlite_master WHERE name GLOB 'runs_*' AND type = 'table'"
        ).fetchall():
            for _, column, *_ in rows.execute(f"PRAGMA table_info({table})").fetchall():
                for pair in replacements.items():
                    change = f'UPDATE {table} SET "{column}" = replace("{column}", ?1, ?2) WHERE instr("{column}", ?1)'
                    rows.execute(change, pair)
        rows.execute("VACUUM")


def main(name):
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    django.setup()
    with tempfile.TemporaryDirectory() as place, Endpoint() as endpoint:
        folder, kept = Path(place), Path(place, "kept")
        tackroom = Installation(folder, endpoint, "")
        tackroom.environment = {key: tackroom.environment[key] for key in ("PATH", "TACKROOM_HOME", "OPENAI_BASE_URL")}
        tackroom.environment["LOGNAME"] = "ada"
        work(tackroom)
        anonymise(tackroom.home / "tackroom.sqlite3", {place: "/home/ada", f"{socket.gethostname()}:": "laptop:"})
        shutil.copytree(tackroom.home / "files", kept / "home/files")
        shutil.copy(tackroom.home / "tackroom.sqlite3", kept / "home")
        tackroom.json("backup", kept / "backup.tar.gz")
        (kept / "expected.json").write_text(json.dumps(opened(tackroom.environment), indent=1))
        with tarfile.open(KEPT / f"{name}.tar.xz", "x:xz") as archive:
            archive.add(kept, ".", filter=lambda member: member.replace(uid=0, gid=0, uname="", gname="", deep=False))


if __name__ == "__main__":
    main(sys.argv[1])
