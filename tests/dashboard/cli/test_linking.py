from tests.support.files import WRITE_DONE, task, write
from tests.support.linked import dream, folder_of


def test_a_dream_is_settled_and_approved_and_a_battery_then_runs_with_it(tackroom):
    folder = folder_of(tackroom.folder, "ouro", {"../data/data/dream_proposals/1.md": dream()})
    said = tackroom.call("agent", "add", folder, "--name", "barn").stdout
    for words in ("Recognised an ouro-agents project", '"barn" with 4 files', "review: 1", "use the built-in agent"):
        assert words in said
    write(tackroom.folder, {"new.md": "Be brief.\n"})
    assert tackroom.json("settle", 1, "--text", "new.md")["status"] == "pending"
    assert "An edit to SOUL.md takes effect when ouro-agents is restarted." in tackroom.call("approve", 1).stdout
    assert (folder / "SOUL.md").read_text() == "Be brief.\n"

    tackroom.endpoint.script("job", WRITE_DONE, 'rlm.harness.create_prompt_note("Done", "Write it.", global_=True)')
    ran = tackroom.call("run", tackroom.battery(task("job")), "--agent", "barn", "--model", "openai/test")
    assert (ran.returncode, "does not start ouro-agents" in ran.stderr) == (0, True)
    assert "Be brief." in tackroom.endpoint.requests_of("job")[0]["messages"][0]["content"]
    proposed = tackroom.json("proposals")[0]
    assert (proposed["status"], proposed["paths"]) == ("pending", ["NOTES.md"])
