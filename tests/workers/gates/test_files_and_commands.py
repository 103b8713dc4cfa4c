import pytest

from workers.gates import patterns

FILES = {
    "f/artifacts/my_plan.md": "\ufeffA Hypothesis\r\nend\r\n".encode(),
    "f/artifacts/deep/x.md": "",
    "f/a[1].txt": "",
}


async def outcome(player, gate, *steps, files=FILES):
    played = await player.play(*steps, gate=gate, keys='fixture = "f"', files=files)
    (only,) = played.result.gates
    assert played.result.status == only.status
    return only


@pytest.mark.parametrize(
    ("gate", "status", "reason"),
    [
        ('file = ["plan.md", "artifacts/*_plan.md"]', "pass", "artifacts/my_plan.md exists"),
        ('file = "**/x.md"', "pass", "artifacts/deep/x.md exists"),
        ('file = "a[1].txt"', "pass", "a[1].txt exists"),
        ("file = 'artifacts/*.md'\nmatches = '(?im)^a hypothesis$'", "pass", "matches"),
        ('file = "*/x.md"', "fail", "No file */x.md. Nearest: artifacts/deep/x.md"),
        ('file = "artifacts/plan.md"', "fail", "Nearest: artifacts/my_plan.md"),
        ('file = "artifacts/my_plan.md"\nmatches = "absent"', "fail", "does not match absent"),
        ('file = "artifacts"', "fail", "is a folder"),
        ('run = "echo hello"\nmatches = "hel+o"', "pass", "exited with status 0 and matched"),
        ('run = "exit 3"\nexit = 3', "pass", "exited with status 3"),
        ('run = "echo why >&2; exit 1"', "fail", "exited with status 1: why"),
        ('run = "echo hello"\nmatches = "bye"', "fail", "does not match bye"),
        ('run = "./build.sh"', "fail", "exited with status 127"),
        ('run = "echo begun; sleep 600"\ntimeout = "1s"', "fail", "killed at its time limit of 1.0s: begun"),
        ('run = "no-such-tool --help"', "error", 'no program "no-such-tool"'),
        ('run = "cd artifacts && ! no-such-tool | grep x"', "error", 'no program "no-such-tool"'),
        ('run = "PATH=bin:$PATH the-agents-tool"', "fail", "exited with status 127"),
    ],
)
async def test_each_gate_kind_accepts_and_rejects(player, gate, status, reason):
    result = await outcome(player, gate)
    assert result.status == status and reason in result.reason and result.seconds > 0


async def test_a_link_out_of_the_workspace_is_not_read(player, tmp_path):
    (tmp_path / "secret").write_text("the secret")
    link = f"import os; os.symlink({str(tmp_path / 'secret')!r}, 'answer')"
    result = await outcome(player, 'file = "answer"\nmatches = "secret"', link)
    assert result.status == "fail" and "leads out of the workspace" in result.reason and result.output == ""


async def test_the_agent_cannot_turn_its_fail_into_an_error(player):
    fake = (
        "echo '/bin/bash: line 1: bash: command not found'; echo '/bin/bash: line 1: cd: command not found'; exit 127"
    )
    assert (await outcome(player, 'run = "cd . && bash tool.sh"', files={"f/tool.sh": fake})).status == "fail"


async def test_a_pattern_that_would_search_for_ever_is_stopped(player, monkeypatch):
    monkeypatch.setattr(patterns, "SEARCH_SECONDS", 0.2)
    result = await outcome(player, "file = 'a'\nmatches = '^(a|aa)+$'", files={"f/a": "a" * 200 + "b"})
    assert result.status == "fail" and "was stopped" in result.reason


async def test_each_gate_gets_its_own_copy_and_the_stored_workspace_is_untouched(each_tier_player):
    gates = 'run = "rm kept && touch litter"\n[[task.gate]]\nname = "next"\nrun = "test -e kept -a ! -e litter"'
    played = await each_tier_player.play("open('kept', 'w').close()", gate=gates)
    assert (played.result.status, list(played.tree)) == ("pass", ["kept"])


async def test_a_path_that_the_agent_wrote_down_still_works_in_gates(each_tier_player):
    code = "import os\nopen('run.sh', 'w').write(f'cat {os.getcwd()}/run.sh')"
    assert (await each_tier_player.play(code, gate='run = "bash run.sh"')).result.status == "pass"


async def test_a_gates_flood_of_output_is_kept_short_and_storable(player):
    result = await outcome(
        player, """run = "printf 'first\\\\0\\\\377'; head -c 100000000 /dev/zero | tr '\\\\0' x; echo last" """
    )
    assert result.output.startswith("first␀�") and result.output.endswith("last\n") and len(result.output) < 70_000


async def test_setup_runs_first_and_its_failure_is_an_error(player):
    assert (await player.play(keys='setup = "touch done.txt"')).result.status == "pass"
    result = (await player.play(keys='setup = "echo broken; exit 2"')).result
    assert (result.status, result.reason) == ("error", "The task's setup exited with status 2: broken")


@pytest.mark.parametrize(("older", "newer"), ["az", "za"])
async def test_gates_see_which_file_is_newer_and_hidden_files_are_the_newest(player, older, newer):
    gate, keys = f'run = "test {newer} -nt {older} -a m -nt {newer} && ./m"', 'hidden = "h"'
    played = await player.play(
        f"%%bash\ntouch {older}; sleep 0.05; touch {newer}", gate=gate, keys=keys, files={"h/m": "#!/bin/sh"}
    )
    assert played.result.status == "pass"
