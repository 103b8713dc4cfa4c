"""What the scripted model plays to a real Prime Agent for each recording, and the task that goes with it."""

import json

from tests.support.files import WRITE_DONE
from workers.scripted import Step

GATES = '[[task.gate]]\nname = "done"\nfile = "done.txt"\n'
ENTRIES = {"notes/long.md": "Be thorough. " * 20, "memory/old.md": "An old fact.\n"}
PLAN = {
    "summary": "Wait for children",
    "rationale": "The parent ended its turn early.",
    "expectedOutcome": "No work is lost.",
    "edits": [
        {"action": "create", "kind": "prompt", "id": "wait", "title": "Wait", "content": "Wait for your children."},
        {"action": "delete", "kind": "memory", "id": "old"},
    ],
}


def battery(prompts, keys=""):
    return f'[[task]]\nid = "scene"\ntimeout = "2m"\nprompts = {json.dumps(prompts)}\n{keys}\n{GATES}'


def _parts(endpoint, slow_seconds):
    for name, seconds in zip("abc", (0, 0, slow_seconds), strict=True):
        report = f'await agent_message.send("{name} is done", receiver_role="parent")'
        endpoint.script(f"part-{name}", Step(code=report, seconds=seconds), Step(say="Sent."))
    return ['for name in "abc":\n    await rlm(f"part-{name}", name=name)', Step(say="I end my turn.")]


def fan_out(endpoint, slow_seconds):
    endpoint.plans.append(json.dumps(PLAN))
    remember = 'rlm.harness.create_memory("Parts", "There are three parts.", global_=True)'
    endpoint.script("lead", *_parts(endpoint, slow_seconds), Step(code=f"{WRITE_DONE}; {remember}", after="c is done"))
    return battery(["lead", "/refine --global"])


def one_shot(endpoint, slow_seconds):
    endpoint.script("lead", *_parts(endpoint, slow_seconds))
    return battery(["lead"], "subagents = { keep_alive = false }")


def troubles(endpoint, slow_seconds):
    endpoint.script(
        "part-silent",
        Step(say="I tell nobody."),
        f"import time; time.sleep({slow_seconds})",
        Step(say="Woken, and done."),
    )
    endpoint.script("part-deleted", "import time; time.sleep(600)")
    endpoint.refuse("[task from parent]\n\npart-refused", 400)
    spawn = 'for name in ("silent", "refused", "deleted"):\n    await rlm(f"part-{name}", name=name)'
    delete = 'import asyncio; await asyncio.sleep(10); await rlm.delete_subagent("deleted"); 1 / 0'
    wake = 'await agent_message.send("Once more.", receiver_role="child", receiver_name="silent")'
    # Enough for a compaction to have something to drop.
    padding = 'print("x" * 60_000); '
    endpoint.script("lead", spawn, padding + delete, padding + wake, Step(say="I end my turn."))
    return battery(["lead", "/compact", "/compact"])


SCENES = {"fan_out": fan_out, "one_shot": one_shot, "troubles": troubles}
