"""Subagent trees and long sessions through real workers and kernels."""

import os
import pty
import signal
import threading

import pytest

from tests.support.fan_out import CORPUS, GATES, script_fan_out
from tests.support.files import WRITE_DONE, task, write
from tests.support.waiting import until
from workers.scripted import Step

HANG = "import time; time.sleep(600)"


def sessions(trial):
    return {session["name"]: session for session in trial["sessions"]}


def outcomes(trial):
    return {name: session["outcome"] for name, session in sessions(trial).items()}


def assert_usage_adds_up(run, endpoint):
    own = [session["usage"] for trial in run["trials"] for session in trial["sessions"]]
    summed = {name: sum(usage[name] for usage in own) for name in endpoint.usage()}
    assert summed == {name: run["usage"][name] for name in summed} == endpoint.usage()


def test_a_fan_out_passes_with_keep_alive_and_fails_with_the_finding_without_it(tackroom):
    script_fan_out(tackroom.endpoint, "kept", "one-shot")
    tasks = task("kept", GATES, 'fixture = "corpus"') + task(
        "one-shot", GATES, 'fixture = "corpus"\nsubagents.keep_alive = false'
    )
    run = tackroom.run(tackroom.battery(tasks, CORPUS), status=1)
    kept, one_shot = run["trials"]
    children = ["batch_a", "batch_b", "batch_c"]
    assert (kept["status"], kept["findings"], set(outcomes(kept).values())) == ("pass", [], {"finished"})
    assert all(
        sessions(kept)[name]["replied"] and sessions(kept)[name]["parent"] == kept["sessions"][0]["id"]
        for name in children
    )
    assert (one_shot["status"], one_shot["findings"]) == ("fail", ["abandoned-children"])
    assert outcomes(one_shot) == {"main": "finished", **dict.fromkeys(children, "abandoned")}
    assert_usage_adds_up(run, tackroom.endpoint)
    assert "[abandoned-children]" in tackroom.call("show", run["id"]).stdout


def test_two_levels_exchange_messages_within_the_family_only(tackroom):
    endpoint, to_parent = tackroom.endpoint, "await agent_message.send({!r}, receiver_role='parent')".format
    endpoint.script(
        "Check the api",
        "await agent_message.send('See settings.py', receiver_role='sibling', receiver_name='db')",
        to_parent("api ok"),
    )
    endpoint.script("Check the db", Step(code=to_parent("db ok"), after="[from sibling:api]"))
    spawn = "await rlm('Check the db', name='db'); await rlm('Check the api', name='api')"
    endpoint.script("Coordinate", spawn, Step(code=to_parent("Both are ok"), after="db ok"))
    to_grandchild = "await agent_message.send('Hello', receiver_role='child', receiver_name='api')"
    endpoint.script(
        "nest", "await rlm('Coordinate', name='lead')", to_grandchild, Step(code=WRITE_DONE, after="Both are ok")
    )
    gates = (
        'file = "done.txt"\n[[task.gate]]\nname = "shape"\ntrace = { min_depth = 2, min_messages = 4, min_replied = 3 }'
    )
    agent = write(tackroom.folder / "deep", {"agent.toml": "[subagents]\nmax_depth = 2"})
    tackroom.json("agent", "add", agent)
    run = tackroom.run(tackroom.battery(task("nest", gates)), "--agent", "deep")
    tree = sessions(run["trials"][0])
    assert tree["api"]["parent"] == tree["db"]["parent"] == tree["lead"]["id"] != tree["main"]["id"]
    assert 'no single child called "api"' in str(endpoint.requests_of("nest")[-1]["messages"]).replace("\\", "")
    assert_usage_adds_up(run, endpoint)


def test_a_forced_read_only_grandchild_stalls_until_its_timeout(tackroom):
    endpoint = tackroom.endpoint
    endpoint.script("Run git commands", "%%bash\ntouch done.txt", HANG)
    endpoint.script("Explore", "await rlm('Run git commands and return the output.', name='runner')")
    endpoint.script("fix-git", "1", "await rlm('Explore the repository.', name='scout')")
    keys = 'timeout = "4s"\n[task.subagents]\ntimeout_multiplier = 30\n'
    keys += 'force = true\nread_only = true\nmax_depth = 2\nchild_timeout = "8s"'
    (trial,) = tackroom.run(tackroom.battery(task("fix-git", keys=keys)), status=1)["trials"]
    assert (outcomes(trial)["runner"], outcomes(trial)["main"], trial["limit"]) == ("timed-out", "finished", None)
    assert {"child-timeout", "read-only-child-asked-to-act"} <= set(trial["findings"])
    assert "No file done.txt" in trial["reason"]


def test_a_token_cap_stops_the_tree_within_the_calls_in_flight(tackroom):
    endpoint, cap, served_at_each_call = tackroom.endpoint, 20_000, []
    endpoint.script("Churn", *[Step(code="print('x' * 2000)", seconds=0.2)] * 100)
    endpoint.script("capped", "for _ in range(3): await rlm('Churn')\n_ = await rlm.wait()")
    endpoint.hold("", lambda: served_at_each_call.append(endpoint.served["input"] + endpoint.served["output"]))
    run = tackroom.run(tackroom.battery(task("capped", keys=f"max_tokens = {cap}")), status=1)
    (trial,) = run["trials"]
    # A call may leave while the other children's answers are still on their way back.
    assert (
        sum(served >= cap for served in served_at_each_call) <= 2
        and run["usage"]["input"] + run["usage"]["output"] >= cap
    )
    assert (trial["limit"], run["usage_is_lower_bound"]) == ("tokens", False) and "running" not in outcomes(
        trial
    ).values()
    assert_usage_adds_up(run, endpoint)


def test_state_survives_compaction_a_goal_spans_turns_and_a_command_goes_from_red_to_green(tackroom):
    endpoint, flood = tackroom.endpoint, [f"print('{n}' * 6000)" for n in range(8)]
    endpoint.script("compact", "baseline = 41.5", *flood, "open('done.txt', 'w').write(str(baseline))", in_order=True)
    endpoint.script(
        "aim", "await goal.create('Finish')", Step(say="Later."), WRITE_DONE, Step(say="Soon."), "await goal.complete()"
    )
    test = "open('test_a.py', 'w').write('import a\\ndef test_a(): pass')"
    endpoint.script("tdd", test, "%%bash\npytest -q", "open('a.py', 'w').close()", "%%bash\npytest -q")
    tasks = task("compact", 'file = "done.txt"\nmatches = "41.5"\n[[task.gate]]\nname = "t"\ntrace.min_compactions = 1')
    tasks += task("aim", "trace.goal_completed = true") + task("tdd", 'trace.failed_then_passed = "pytest"')
    run = tackroom.run(tackroom.battery(tasks), "--context-window", 8000)
    assert run["passed"] == 3
    assert_usage_adds_up(run, endpoint)


def test_a_session_is_left_reattached_messaged_and_ended_with_its_kernel_intact(tackroom):
    first = ["notes = open('notes.txt').read()", Step(say="I have read them.")]
    tackroom.endpoint.script("Read my notes", *first, "notes.upper()", Step(say="There \x1b[2Jyou are."))
    folder = write(tackroom.folder / "project", {"notes.txt": "saddle", ".env": "K=1"})
    run = tackroom.json("session", "Read my notes", "--model", "openai/test", "--folder", folder, "--detach")
    assert "main: I have read them." in tackroom.call("attach", run["id"]).stdout
    tackroom.json("send", run["id"], "Now shout them")
    shown = tackroom.call("attach", run["id"]).stdout
    assert all(part in shown for part in ("to main: Now shout them", "| 'SADDLE'", "There you are."))
    ended = tackroom.json("end", run["id"])
    assert (ended["status"], ended["unscored"], outcomes(ended["trials"][0])) == ("finished", 1, {"main": "finished"})
    assert "has ended already" in tackroom.json("send", run["id"], "Too late", status=1)["error"]
    assert_usage_adds_up(ended, tackroom.endpoint)


def test_a_person_types_to_a_session_and_ctrl_c_leaves_it_going(tackroom):
    tackroom.endpoint.script("Hello", Step(say="Hello to you."), Step(say="Still here."))
    keyboard, terminal = pty.openpty()
    command, _ = tackroom.start(
        "session", "Hello", "--model", "openai/test", wait_for="your next message", stdin=terminal
    )
    os.write(keyboard, b"Anyone?\n")
    until(lambda: "main: Still here." in command.log.read_text())
    command.send_signal(signal.SIGINT)
    assert (command.wait(60), tackroom.json("show", 1)["status"]) == (0, "running")
    command, _ = tackroom.start("attach", 1, wait_for="Still here", stdin=terminal)
    os.write(keyboard, b"/end\n")
    assert (command.wait(60), tackroom.json("show", 1)["status"]) == (0, "finished")
    os.close(keyboard)
    os.close(terminal)


def test_a_person_messages_a_child_and_cancels_one_and_then_all(tackroom):
    endpoint, go_on = tackroom.endpoint, threading.Event()
    endpoint.script("Listen", "1", HANG)
    endpoint.hold("Listen", lambda: go_on.wait(60))
    endpoint.script("Hang", HANG)
    spawn = "await rlm('Listen', name='a'); await rlm('Hang', name='b'); await rlm('Hang', name='c')"
    endpoint.script("steer", spawn, Step(code=WRITE_DONE, after="All your children have ended"))
    run = tackroom.run(tackroom.battery(task("steer")), "--detach")["id"]
    until(lambda: len(tackroom.json("show", run)["trials"][0]["sessions"]) == 4)
    tackroom.json("send", run, "Look in docs/", "--to", "a")
    go_on.set()
    until(lambda: "Look in docs/" in str(endpoint.requests_of("Listen")[-1]))
    after_one = outcomes(tackroom.json("cancel", run, "--child", "b")["trials"][0])
    assert after_one == {"main": "running", "a": "running", "b": "cancelled", "c": "running"}
    tackroom.json("cancel", run, "--children")
    (trial,) = tackroom.json("attach", run)["trials"]
    assert (trial["status"], trial["steered"], list(outcomes(trial).values())) == (
        "pass",
        True,
        ["finished", *["cancelled"] * 3],
    )


@pytest.mark.parametrize(
    ("arguments", "message"), [([" "], "is empty"), (["Hi", "--idle", "soon"], "not a length of time")]
)
def test_a_wrong_session_is_refused(tackroom, arguments, message):
    assert message in tackroom.json("session", *arguments, "--model", "openai/test", status=2)["error"]
