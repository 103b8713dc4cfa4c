import pytest
from playwright.sync_api import expect

from tests.support.files import task, write, writing
from workers.scripted import Step

TRACKS = {
    "smoke": "kernel-state parallel-spawn api-build research-synthesis refine",
    "coding": "tdd flaky-debugging polyrepo fix-git coding-marathon",
    "research": "nested-agents compaction literature-map write-up goal research-marathon",
}
RIGHT_GATE = "file = \"report.md\"\nmatches = '(?i)total: 42'"
# Each turns down a good report: what is wrong with the gate, what mends it, and why.
WRONG_GATES = {
    "api-build": ("report.md", "REPORT.md", "The prompt never asked for a file name in capitals."),
    "tdd": ("(?i)total", "total", "The pattern was case-sensitive by mistake."),
    "literature-map": ("42", "43", "The gate counted the index as a document."),
}


@pytest.fixture
def battery(tackroom):
    """Sixteen tasks, on an endpoint that pages label as scripted, since the docs show this test's scoreboard."""
    price = "models.test.price = { input = 1.0, cached = 0.1, output = 4.0 }"
    write(tackroom.home, {"tackroom.toml": f'[endpoints.scripted]\nurl = "{tackroom.endpoint.url}"\n{price}'})
    tackroom.endpoint.script("Save the total", writing({"report.md": "Total: 42"}))
    tackroom.endpoint.script("write-up", Step(say="The total is 42."))
    tackroom.endpoint.script("fix-git", writing({"report.md": "Total: 17"}))
    for size, name in enumerate(" ".join(TRACKS.values()).split()):
        if name not in ("write-up", "fix-git"):
            tackroom.endpoint.script(name, writing({"report.md": "Total: 42" + " A note." * (size * 37 % 200)}))
    gates = {name: RIGHT_GATE.replace(right, wrong) for name, (right, wrong, _) in WRONG_GATES.items()}
    tasks = [
        task(name, gates.get(name, RIGHT_GATE), f'track = "{track}"')
        for track, names in TRACKS.items()
        for name in names.split()
    ]
    return tackroom.battery('name = "sixteen"\n' + "".join(tasks))


def test_fixed_gates_and_a_rerun_take_11_of_16_to_14_to_15(page, screenshot, tackroom, battery, site):
    page.goto(site + tackroom.json("run", battery, "--model", "scripted/test", "--detach")["path"])
    totals = page.locator("#summary .total strong")
    expect(totals).to_have_text(["11/16 passed"])
    expect(page.locator("#poll[hx-get]")).to_have_count(0)
    model_calls = len(tackroom.endpoint.requests)

    for fixed, (name, (right, wrong, why)) in enumerate(WRONG_GATES.items(), start=1):
        page.locator("#trials").get_by_role("link", name=name, exact=True).click()
        page.get_by_role("link", name="Fix a gate").click()
        editor = page.get_by_label("Gates, as in battery.toml")
        editor.fill(editor.input_value().replace(wrong, right))
        screenshot("fix-a-gate")
        page.get_by_role("button", name="Try them").click()
        expect(page.locator(".verdict")).to_contain_text("1 of 1 trial would flip")
        expect(page.locator("#flips summary").first.locator(".status")).to_have_text(["fail", "pass"])
        page.get_by_label("Why were the old gates wrong?").fill(why)
        screenshot("would-flip")
        page.get_by_role("button", name="Apply").click()
        expect(totals).to_have_text(["11/16 raw", f"{11 + fixed}/16 rescored"])
    assert len(tackroom.endpoint.requests) == model_calls

    page.locator("#trials").get_by_role("link", name="write-up").click()
    page.get_by_role("link", name="Rerun").click()
    page.get_by_label("Prompt").fill("Save the total in report.md.")
    page.get_by_label("Why").fill("The prompt did not say where the answer goes.")
    screenshot("rerun")
    page.get_by_role("button", name="Rerun 1 trial").click()
    expect(totals).to_have_text(["11/16 raw", "14/16 rescored", "15/16 with reruns"])
    expect(page.locator("#poll[hx-get]")).to_have_count(0)
    expect(page.locator("#trials .status.good")).to_have_count(15)
    expect(page.locator("#trials .note")).to_have_text(["rescore 1", "rescore 2", "rescore 3", "rerun 4"])
    expect(page.locator("#note-4")).to_be_in_viewport(ratio=0.99)
    expect(page.locator("#chart .scatterlayer .point")).to_have_count(16)
    screenshot("corrected-scoreboard")

    page.get_by_text("Export", exact=True).click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Findings report").click()
    report = download.value.path().read_text()
    assert "11/16 raw, 14/16 rescored, 15/16 with reruns" in report
    assert all(why.rstrip(".") in report.replace("\\", "") for _, _, why in WRONG_GATES.values())

    page.get_by_role("link", name="Before and after").click()
    expect(page.locator(".diff .removed")).to_contain_text("write-up")
    expect(page.locator(".diff .added")).to_contain_text("Save the total in report.md.")
    expect(page.locator("#before .transcript")).to_contain_text("The total is 42.")
    expect(page.locator("#after .transcript")).to_contain_text("write_text")
    screenshot("before-and-after")

    page.go_back()
    page.once("dialog", lambda question: question.accept())
    page.locator("#note-2").get_by_role("button", name="Undo").click()
    expect(totals).to_have_text(["11/16 raw", "13/16 rescored", "14/16 with reruns"])
    expect(page.locator("#note-2")).to_contain_text("Undone by")
    expect(page.locator("#chart .scatterlayer .point")).to_have_count(16)

    page.get_by_role("link", name="sixteen").click()
    expect(page.locator("#leaderboard")).to_contain_text("13/16")
    expect(page.locator("#trend .scatterlayer .point, #costs .scatterlayer .point")).to_have_count(2)
    page.get_by_role("link", name="Usage").click()
    expect(page.locator("#by-purpose td").nth(1)).to_have_text(str(len(tackroom.endpoint.requests)))
    expect(page.locator("#chart .barlayer .point").first).to_be_visible()
