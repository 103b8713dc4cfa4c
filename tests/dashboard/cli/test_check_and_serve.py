import signal

import httpx2
import pytest

from dashboard.folders import BUNDLED
from tests.support.files import task
from tests.support.waiting import until


def results(report):
    return {item["task"]: item["status"] for item in report["tasks"]}


def test_init_writes_a_battery_that_check_proves_and_never_overwrites(tackroom):
    tackroom.json("init", "battery", "mine")
    assert list(results(tackroom.json("check", "mine")).values()) == ["proven"] * 3
    (tackroom.folder / "mine" / "battery.toml").write_text("edited")
    assert "not an empty folder" in tackroom.json("init", "battery", "mine", status=1)["error"]
    assert (tackroom.folder / "mine" / "battery.toml").read_text() == "edited"


def test_the_demos_battery_is_proven(tackroom):
    assert set(results(tackroom.json("check", BUNDLED / "examples" / "demo")).values()) == {"proven"}


def test_check_finds_each_way_in_which_a_task_proves_nothing(tackroom):
    scripts = {"crlf.sh": "\ufeffset -e\r\ntouch done.txt\r\n".encode(), "idle.sh": "true", "broken.py": "1 / 0"}
    text = (
        "".join(task(name, keys=f'solution = "{name}"') for name in scripts)
        + task("free", 'run = "true"')
        + task("bare")
    )
    battery = tackroom.battery(text, scripts)
    expected = {"crlf.sh": "proven", "idle.sh": "wrong", "broken.py": "wrong", "free": "wrong", "bare": "unproven"}
    assert results(tackroom.json("check", battery, status=1)) == expected
    assert tackroom.endpoint.requests == [] and not (tackroom.home / "files").exists()


def test_doctor_reports_each_part_and_fails_on_a_refused_key(tackroom, monkeypatch):
    checks = {check["name"]: check["status"] for check in tackroom.json("doctor")["checks"]}
    assert [checks[name] for name in ("database", "broker", "sandbox", "endpoint openai")] == ["ok"] * 4
    assert checks["workers"] == checks["endpoint anthropic"] == "unused"
    monkeypatch.setattr("workers.scripted._Handler.do_GET", lambda handler: handler._send((401, {}, b"")))
    shown = tackroom.call("doctor", OPENAI_API_KEY="sk-wrong-0123456789")
    assert shown.returncode == 1 and "does not accept OPENAI_API_KEY" in shown.stdout and "sk-wrong" not in shown.stdout


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill -9"])
def test_the_demo_really_runs_in_its_own_folder_and_leaves_no_process(tackroom, stop):
    demo, link = tackroom.start("demo", "--port", 0, wait_for=r"http://\S+/login/\S+")
    with httpx2.Client(follow_redirects=True) as browser:
        assert "scripted model" in browser.get(link).text
        scoreboard = link.split("/login")[0] + "/runs/1/"
        until(lambda: ("5/8 passed</strong>" if stop == signal.SIGINT else "passed") in browser.get(scoreboard).text)
    demo.send_signal(stop)
    demo.wait(60)
    until(lambda: not tackroom.processes())
    assert tackroom.json("runs") == []


def test_up_serves_health_without_a_login_and_refuses_a_port_in_use(tackroom):
    _, address = tackroom.start("up", "--port", 0, wait_for=r"http://[\d.:]+")
    assert httpx2.get(f"{address}/healthz").status_code == 200
    assert httpx2.get(f"{address}/healthz", headers={"Host": "evil.test"}).status_code == 400
    assert "is in use" in tackroom.json("up", "--port", address.rpartition(":")[2], status=1)["error"]
    assert tackroom.call("login-link").stdout.startswith(f"{address}/login/")
