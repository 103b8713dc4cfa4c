import json
import sqlite3

import pytest

from runs.core.errors import BadInput
from runs.models import Event, ModelCall, Proposal
from tests.support.outside import (
    assistant,
    at,
    harbor_trial,
    imported,
    message,
    prime_folder,
    put,
    session,
    step,
    trajectory,
    used,
    user,
)

pytestmark = pytest.mark.django_db


def tree(run):
    return [(s.name, s.outcome, s.usage.input, s.tool_calls) for s in run.trials[0].sessions]


def test_a_childs_usage_counts_once_even_where_a_fork_has_baked_it_into_the_parent(tmp_path):
    files = prime_folder()
    fork = json.loads(json.dumps(files["sessions/file.jsonl"]))
    fork[0] |= {"id": "fork", "parentSession": "/old/file.jsonl", "timestamp": at(20)}
    fork[2]["message"]["usage"] = used(150, 15)
    fork.append(assistant(used(7, 1)) | {"id": "new", "parentId": fork[-1]["id"], "timestamp": at(21)})
    [alone] = imported(put(tmp_path / "alone", {"fork.jsonl": fork}))
    assert (alone.usage.input, alone.usage_is_lower_bound) == (357, True)
    [run] = imported(put(tmp_path / "all", files | {"sessions/fork.jsonl": fork}))
    assert tree(run) == [("root", "finished", 307, 1), ("scout", "finished", 50, 0)] and not run.usage_is_lower_bound
    assert sum(ModelCall.objects.values_list("input_tokens", flat=True)) == 357
    assert [again.id for again in imported(tmp_path / "all/sessions/fork.jsonl")] == [run.id]


@pytest.mark.parametrize(
    ("stop", "outcome", "finding"),
    [("aborted", "abandoned", "abandoned-children"), ("error", "failed", "child-failed")],
)
def test_a_child_that_prime_calls_completed_gets_its_true_outcome(tmp_path, stop, outcome, finding):
    [run] = imported(put(tmp_path, prime_folder(stop)))
    assert run.trials[0].sessions[1].outcome == outcome and finding in run.trials[0].findings


def test_a_missing_child_is_listed_and_its_usage_comes_from_the_parent(tmp_path):
    files = prime_folder()
    del files["session-artifacts/top/sub-1/kid.jsonl"]
    [run] = imported(put(tmp_path, files))
    assert (run.usage.input, run.usage_is_lower_bound) == (350, True) and '"scout"' in run.imported.skipped[0].why


def test_refinements_are_history_and_never_proposals(tmp_path):
    def record(name):
        edit = {"kind": "prompt", "id": "tip", "applied": True, "after": {"title": "tip", "content": name}}
        return {"id": name, "scope": "global", "summary": name, "appliedEdits": [edit]}

    lines = [
        user("Go."),
        assistant(used(9, 1)),
        {"type": "custom", "customType": "prime-agent.refinement", "data": record("a")},
    ]
    files = {"sessions/s.jsonl": session("top", lines), "harness/refinements.jsonl": [record("a"), record("b")]}
    runs = imported(put(tmp_path, files))
    assert [event.body.edits[0].content for event in Event.objects.filter(kind="refined").order_by("id")] == [
        "a\n",
        "b\n",
    ]
    assert runs[0].usage_is_lower_bound and not Proposal.objects.exists()


def test_atif_subagents_in_three_shapes_and_a_continuation_count_once(tmp_path):
    def refers(**reference):
        return {"observation": {"results": [{"content": "Back.", "subagent_trajectory_ref": [reference]}]}}

    grandchild = trajectory(step("agent", "Deep.", 10), name="deep", trajectory_id="one")
    child = trajectory(
        step("agent", "", 20, **refers(trajectory_id="one")),
        step("agent", "Hi.", timestamp=at(5)),
        name="embedded",
        trajectory_id="one",
        subagent_trajectories=[grandchild],
    )
    steps = [
        step("user", "Go.", timestamp=at(0)),
        step("agent", "", 100, ["a"], **refers(trajectory_id="one")),
        step("system", "", **refers(trajectory_path="/gone/main.summarization-1-summary.json")),
        step("agent", "", 200, ["b"], timestamp=at(9)),
        step("agent", "Aside.", 30, ["c"], extra={"is_sidechain": True, "agent_id": "flat"}),
    ]
    later = trajectory(
        steps[1] | {"is_copied_context": True},
        step("agent", "Done.", 400),
        final_metrics={"total_prompt_tokens": 900, "total_completion_tokens": 80},
    )
    files = {
        "main.json": trajectory(
            *steps,
            subagent_trajectories=[child],
            continued_trajectory_ref="main.cont-1.json",
            final_metrics={"total_prompt_tokens": 400},
        ),
        "main.summarization-1-summary.json": trajectory(step("agent", "In short.", 40)),
        "main.cont-1.json": later,
    }
    [run] = imported(put(tmp_path, files))
    assert {(name, tokens, calls) for name, _, tokens, calls in tree(run)} == {
        ("root", 700, 2),
        ("embedded", 20, 0),
        ("deep", 10, 0),
        ("main.summarization-1-summary", 40, 0),
        ("flat", 30, 1),
    }
    details = run.trials[0].imported
    assert (run.usage.input, details.reported.input, details.recounted.input) == (900, 900, 800)
    assert sum(ModelCall.objects.values_list("input_tokens", flat=True)) == 900 and run.trials[0].findings == []


@pytest.mark.parametrize(
    ("rewards", "raised", "more", "status"),
    [
        ({"reward": 1}, "AgentTimeoutError", {}, "pass"),
        ({"reward": 0.99, "style": 1}, None, {}, "fail"),
        ({"accuracy": 2}, None, {}, "pass"),
        ({"a": 1, "b": 1}, None, {}, "unscored"),
        ({"reward": 0}, "ApiRateLimitError", {}, "error"),
        ({"reward": 1}, "Unlisted", {"reward_valid": False}, "error"),
        (None, "RuntimeError", {}, "error"),
        (None, "CancelledError", {}, "unscored"),
        (None, None, {}, "unscored"),
    ],
)
def test_a_harbor_trials_status_follows_its_valid_reward(tmp_path, rewards, raised, more, status):
    [run] = imported(put(tmp_path, {"t/result.json": harbor_trial("t", rewards, raised, **more)}))
    assert (run.trials[0].status, run.imported.exceptions, run.usage.input) == (status, int(bool(raised)), None)


def test_a_job_is_a_run_for_each_agent_and_steps_add_up(tmp_path):
    steps = [{"agent_result": {"n_input_tokens": 10, "n_cache_tokens": 90, "n_output_tokens": n}} for n in (1, 2)]
    other = {"config": {"job_id": "job", "agent": {"name": "other"}}, "agent_info": None}
    tests = {"results": {"tests": [{"name": "t", "status": status} for status in ("passed", "failed", "skipped")]}}
    files = {
        "a/result.json": harbor_trial("a", {"reward": 1}, step_results=steps),
        "a/steps/one/verifier/ctrf.json": tests,
        "a2/result.json": harbor_trial("a", {"reward": 0.5}, key="again"),
        "b/result.json": harbor_trial("a", {"reward": 0}, key="b", **other),
        "Comments.md": "Went well.\r\n",
    }
    first, second = imported(put(tmp_path, files))
    assert (first.agent, second.agent, first.statistics.mean_reward) == ("worker (imported)", "other (imported)", 0.75)
    [stepped] = [trial for trial in first.trials if trial.gates]
    assert [(gate.name, gate.passed) for gate in stepped.gates] == [
        ("one: t", True),
        ("one: t (2)", False),
        ("one: t (3)", None),
    ]
    assert (first.usage.input, first.usage.output, first.usage_is_lower_bound) == (200, 3, True)
    assert [comment.text for comment in first.comments] == ["Went well."]


def claude_lines(name="s", **more):
    usage = {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 5}
    base = {"sessionId": name, "parentUuid": None, "timestamp": at(1), **more}
    reply = {
        "type": "assistant",
        "message": {"id": f"m{more}", "content": [{"type": "text", "text": "Hi."}], "usage": usage},
    }
    lines = [{"type": "user", "message": {"content": "Go."}}, reply, reply]
    return [base | line | {"uuid": f"{more}{number}"} for number, line in enumerate(lines)]


@pytest.mark.parametrize(
    ("logs", "reported", "counted"),
    [
        ({f"pi/sessions/{name}": lines for name, lines in prime_folder().items()}, 300, 350),
        ({"pi.txt": "warning: x\n" + json.dumps(assistant(used(70, 7)) | {"type": "message_end"})}, 70, 70),
        (
            {
                "sessions/s.jsonl": claude_lines(),
                "sessions/s/subagents/agent-k.jsonl": claude_lines(isSidechain=True, agentId="k"),
            },
            400,
            200,
        ),
    ],
)
def test_an_agents_own_logs_in_a_trial_correct_what_harbor_reported(tmp_path, logs, reported, counted):
    trial = harbor_trial(
        "t", {"reward": 1}, agent_result={"n_input_tokens": reported, "n_output_tokens": 7, "cost_usd": 2}
    )
    [run] = imported(put(tmp_path, {"t/result.json": trial} | {f"t/agent/{name}": log for name, log in logs.items()}))
    details = run.trials[0].imported
    assert (run.usage.input, details.reported.input, details.recounted.input) == (counted, reported, counted)


def test_ouros_parent_rows_already_include_their_subagents(tmp_path):
    with sqlite3.connect(tmp_path / "runs.db") as database:
        database.execute(
            "CREATE TABLE runs (run_id, parent_run_id, agent_name, mode, status, started_at, ended_at, task, "
            "input_tokens, output_tokens, cost_usd)"
        )
        database.execute("CREATE TABLE run_steps (run_id, step_index, tool_calls_json, observations)")
        rows = [
            ("kid", "top", "hermes", "subagent:research", "success", at(1), at(2), "Read.", 40, 4, None),
            ("top", None, "hermes", "heartbeat", "error", at(0), "", "Tick.", 100, 10, 1),
            ("early", "still going", "hermes", "subagent:x", "success", at(5), at(6), "", 9, 9, None),
        ]
        database.executemany(f"INSERT INTO runs VALUES ({', '.join('?' * 11)})", rows)
        database.execute("""INSERT INTO run_steps VALUES ('top', 0, '[{"name": "search", "args": {}}]', 'Nothing.')""")
    [run] = imported(tmp_path / "runs.db")
    assert tree(run) == [("root", "failed", 60, 1), ("research", "finished", 40, 0)]
    assert (run.usage.input, run.usage.cost_usd, run.unscored) == (100, 1, 1)


def test_a_file_of_no_known_kind_is_refused_with_the_kinds(tmp_path):
    with pytest.raises(BadInput, match=r"found nothing to import.*Harbor job"):
        imported(put(tmp_path, {"notes.jsonl": [{"type": "note"}, message("a", "b")], "x.json": {"steps": 1}}))


def test_things_that_only_look_alike_stay_apart_and_nothing_beside_a_trial_is_dropped(tmp_path):
    def set_up(name):
        config = {"job_id": "other", "agent": {"name": "worker", "kwargs": {"template": name}}}
        return harbor_trial("t", {"reward": 1}, key=name, config=config)

    files = {f"job/{name}/result.json": set_up(name) for name in "ab"} | {
        "t/result.json": harbor_trial("t", {"reward": 1})
    }
    files |= {f"{name}.json": trajectory(step("agent", "Hi."), step("agent", name), session_id=None) for name in "ab"}
    assert len(imported(put(tmp_path, files | {"cache.db": "SQLite format 3\0 cut"}))) == 5


def test_a_claude_code_fork_repeats_no_call_and_a_call_lasts_until_its_last_line(tmp_path):
    lines = claude_lines()
    lines[-1]["timestamp"] = at(9)
    [run] = imported(put(tmp_path, {"s.jsonl": lines, "t.jsonl": [line | {"sessionId": "t"} for line in lines]}))
    assert (run.usage.input, run.trials[0].sessions[0].model_seconds) == (100, 8)
