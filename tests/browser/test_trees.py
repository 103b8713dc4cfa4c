import threading

from playwright.sync_api import expect

from tests.support.fan_out import CORPUS, GATES, script_fan_out
from tests.support.files import WRITE_DONE, task
from workers.scripted import Step


def test_a_person_reads_the_tree_and_the_log_and_sees_abandonment_first(page, screenshot, tackroom, site):
    script_fan_out(tackroom.endpoint, "kept", "one-shot")
    tasks = task("kept", GATES, 'fixture = "corpus"') + task(
        "one-shot", GATES, 'fixture = "corpus"\nsubagents.keep_alive = false'
    )
    run = tackroom.run(tackroom.battery(tasks, CORPUS), "--detach")

    page.goto(site + run["trials"][0]["path"])
    expect(page.locator("#verdict .status")).to_have_text("pass")
    expect(page.locator("#lanes .lane-name a")).to_have_text(["main", "batch_a", "batch_b", "batch_c"])
    expect(page.locator("#lanes .track .mark.message")).to_have_count(3)
    expect(page.locator("#lanes .track .wait").first).to_be_visible()
    expect(page.locator("#lanes .context polyline")).to_have_count(4)
    usage = tackroom.json("show", run["id"])["trials"][0]["usage"]
    expect(page.locator("#tree li").first).to_contain_text(f"Subtree: {usage['input'] + usage['output']:,} tokens")
    expect(page.locator("#tree .label")).to_have_text(["replied"] * 3)
    screenshot("tree")

    page.locator("#tree").get_by_role("link", name="batch_b").click()
    page.get_by_label("Search the transcript").fill("READ 10")
    page.keyboard.press("Enter")
    expect(page.locator("#transcript .message-sent")).to_have_count(1)
    expect(page.locator("#transcript .session-started")).to_have_count(0)

    page.get_by_role("link", name="Keep-alive log").click()
    expect(page.locator("#log .heading")).to_contain_text("The parent stayed")
    for kind in ["spawn", "poll", "parked", "message", "woke", "ended", "synthesis"]:
        expect(page.locator("#log .label").get_by_text(kind, exact=True).first).to_be_visible()
    screenshot("keep-alive")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download as Markdown").click()
    assert "**Verdict: stayed.**" in download.value.path().read_text()
    page.locator("#log tr", has_text="synthesis").get_by_role("link").click()
    expect(page.locator(".event:target")).to_contain_text("Model")

    page.goto(site + run["path"])
    expect(page.locator("#summary > *").first).to_contain_text("abandoned its children")
    page.goto(f"{site}/runs/findings/?finding=abandoned-children")
    page.get_by_role("link", name="one-shot").click()
    expect(page.locator("main .banner:visible").first).to_contain_text("abandoned batch_a, batch_b and batch_c")
    screenshot("abandoned")


def test_a_person_starts_a_session_leaves_comes_back_cancels_a_child_and_ends_it(page, screenshot, tackroom, site):
    tackroom.endpoint.script("Dig", "import time; time.sleep(600)")
    steps = ["x = 6 * 7", Step(say="Ready."), "await rlm('Dig', name='digger')", Step(code="x", after="did not finish")]
    tackroom.endpoint.script("Hello", *steps)
    page.get_by_role("link", name="Start a session").click()
    page.get_by_label("First message").fill("Hello")
    page.get_by_label("Model", exact=True).fill("openai/test")
    page.get_by_role("button", name="Start").click()
    expect(page.locator("#transcript")).to_contain_text("Waiting for your next message")

    page.goto(site)
    page.get_by_role("link", name="Session #1").click()
    page.get_by_label("Message to main").fill("Send someone to dig")
    page.get_by_role("button", name="Send").click()
    page.locator("#tree").get_by_role("link", name="digger").click()
    screenshot("session")
    page.get_by_role("button", name="Cancel digger").click()
    expect(page.locator("#tree li").last).to_contain_text("cancelled")
    page.get_by_label("Message to digger").fill("Are you there?")
    page.get_by_role("button", name="Send").click()
    expect(page.locator("#controls")).to_contain_text("has ended, so nothing was sent")
    expect(page.get_by_label("Message to digger")).to_have_value("Are you there?")

    page.get_by_role("link", name="Show all").click()
    expect(page.locator(".tool-result").last).to_contain_text("42")
    expect(page.locator("#transcript .parked").last).to_contain_text("Waiting for your next message")
    page.get_by_role("button", name="End session").click()
    expect(page.locator("#verdict .status")).to_have_text("finished")
    expect(page.locator("#controls")).to_be_hidden()


def test_many_lanes_scroll_in_place_and_stay_where_they_were_on_an_update(page, screenshot, tackroom, site):
    release = threading.Event()
    tackroom.endpoint.script("Dig", Step(say="Dug."))
    tackroom.endpoint.hold("Last", lambda: release.wait(120))
    spawn = "for n in range(39): await rlm('Dig', name=f'c{n}')\nawait rlm('Last', name='last')"
    tackroom.endpoint.script("many", spawn, WRITE_DONE)
    run = tackroom.run(tackroom.battery(task("many", keys="subagents.max_children = 40")), "--detach")
    page.goto(site + run["trials"][0]["path"])
    expect(page.locator("#lanes").get_by_role("link", name="last")).to_be_visible()
    page.evaluate("for (const part of document.querySelectorAll('.bounded')) part.scrollTop = 200")
    release.set()
    expect(page.locator("#verdict .status")).to_have_text("pass")
    expect(page.locator("#lanes .axis")).to_be_in_viewport()
    expect(page.locator("#gates")).to_be_in_viewport()
    assert page.evaluate("[...document.querySelectorAll('.bounded')].map(part => part.scrollTop)") == [200, 200]
    screenshot("many-lanes")
