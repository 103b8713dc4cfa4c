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


@pytest.mark.one_database
def test_the_demos_battery_is_proven_but_for_its_wrong_gate(tackroom):
    checked = results(tackroom.json("check", BUNDLED / "examples" / "demo" / "battery", status=1))
    assert {name: result for name, result in checked.items() if result != "proven"} == {"feed-plan": "wrong"}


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


def test_quickstart_writes_a_battery_runs_it_and_serves_the_result(tackroom):
    options = ("quickstart", "mine", "--port", 0, "--model")
    refused = tackroom.json(*options, "anthropic/test", status=1, ANTHROPIC_API_KEY="", ANTHROPIC_BASE_URL="")
    assert "Set ANTHROPIC_API_KEY" in refused["error"] and not (tackroom.folder / "mine").exists()
    tackroom.endpoint.script("Which database", "%%bash\necho SQLite > answer.txt")
    _, link = tackroom.start(*options, "openai/test", wait_for=r"http://\S+/login/\S+")
    with httpx2.Client(base_url=link.partition("/login/")[0], follow_redirects=True) as browser:
        assert "Things to try" not in browser.get(link).text
        until(lambda: "1/3 passed</strong>" in browser.get("/runs/1/").text)
    assert (tackroom.folder / "mine" / "battery.toml").is_file()


def test_up_serves_health_without_a_login_and_refuses_a_port_in_use(tackroom):
    _, address = tackroom.start("up", "--port", 0, wait_for=r"http://[\d.:]+")
    assert httpx2.get(f"{address}/healthz").status_code == 200
    assert httpx2.get(f"{address}/healthz", headers={"Host": "evil.test"}).status_code == 400
    assert "is in use" in tackroom.json("up", "--port", address.rpartition(":")[2], status=1)["error"]
    assert tackroom.call("login-link").stdout.startswith(f"{address}/login/")
