import threading

from playwright.sync_api import expect

from tests.support.files import WRITE_DONE, task
from workers.scripted import Step


def hold_second_call(endpoint):
    release = threading.Event()
    endpoint.upcoming += [None, lambda request: release.wait(120) and None]
    return release


def test_a_person_signs_in_starts_a_run_watches_it_finish_and_opens_a_failed_gate(page, screenshot, tackroom, site):
    tasks = [task(f"task-{n:02}", keys=f'track = "{"smoke" if n < 5 else "signal"}"') for n in range(15)]
    broken = task("broken", 'run = "echo the tally is 41; exit 1"', 'track = "signal"')
    tackroom.json("battery", "add", tackroom.battery('name = "sixteen"\n' + "".join(tasks) + broken))
    tackroom.endpoint.script("task-", WRITE_DONE)
    tackroom.endpoint.script("broken", "print('<script>alert(1)</script>')", Step(say="![x](http://evil.test/x.png)"))
    release = hold_second_call(tackroom.endpoint)

    page.get_by_role("link", name="Start a run").click()
    page.get_by_label("Model", exact=True).fill("openai/test")
    screenshot("form")
    page.get_by_role("button", name="Start").click()
    page.wait_for_url("**/runs/1/")
    page.evaluate("window.neverReloaded = true")
    expect(page.locator("#summary")).to_contain_text("15 of 16 trials")
    screenshot("scoreboard-live")
    release.set()
    expect(page.locator("#summary")).to_contain_text("15/16 passed")
    expect(page.locator("#chart .scatterlayer .point")).to_have_count(16)
    expect(page.locator("#poll[hx-get]")).to_have_count(0)
    expect(page.locator("#trials tr").last).to_be_in_viewport(ratio=0.99)
    assert page.evaluate("window.neverReloaded")
    screenshot("scoreboard")

    for _ in range(16):
        page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(page.locator("#gate-1 summary")).to_be_visible()
    expect(page.locator("#gate-1 pre").last).to_be_hidden()
    page.locator("#gate-1 summary").click()
    expect(page.locator("#gate-1 pre").last).to_be_visible()
    expect(page.locator("#gate-1 pre").last).to_have_text("the tally is 41\n")
    expect(page.locator("#transcript")).to_contain_text("<script>alert(1)</script>")
    screenshot("failed-gate")


def test_a_trial_page_fills_in_live_and_keeps_what_the_reader_opened(page, tackroom, site):
    tackroom.endpoint.script("a", "6 * 7", WRITE_DONE)
    release = hold_second_call(tackroom.endpoint)
    run = tackroom.run(tackroom.battery(task("a")), "--detach")
    page.goto(site + run["trials"][0]["path"])
    expect(page.locator(".tool-result")).to_contain_text("42")
    page.get_by_text("System prompt").click()
    release.set()
    expect(page.locator("#verdict .status")).to_have_text("pass")
    expect(page.locator("#gates")).to_contain_text("done.txt exists")
    expect(page.locator("[hx-get]")).to_have_count(0)
    expect(page.locator(".tool-result")).to_have_count(2)
    expect(page.locator(".prompt details[open]")).to_have_count(1)
    page.locator("#facts").get_by_role("link", name="done.txt").click()
    expect(page.locator(".diff")).to_contain_text("done")
