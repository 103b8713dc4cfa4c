"""Uses an installed wheel as a new user would. Run it with that installation's Python, in an empty folder."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx2

import dashboard
from workers.scripted import Part, Script, ScriptedEndpoint, Step

TACKROOM = str(Path(sys.executable).with_name("tackroom"))
ANSWERS_ONE_TASK = Script(part=(Part(when="Which database", step=(Step(code="%%bash\necho SQLite > answer.txt"),)),))


@contextmanager
def signed_in(command: str) -> Iterator[httpx2.Client]:
    with subprocess.Popen([TACKROOM, command, "--port", "0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            link = next(line.split()[-1] for line in server.stdout or () if "/login/" in line)
            with httpx2.Client(base_url=link.split("/login/")[0], follow_redirects=True) as browser:
                browser.get(link)
                yield browser
        finally:
            server.terminate()


def main() -> None:
    assert Path(dashboard.__file__).is_relative_to(sys.prefix), "this is the checkout, not the wheel"
    subprocess.run([TACKROOM, "init", "battery", "mine"], check=True)
    subprocess.run([TACKROOM, "check", "mine"], check=True)
    with ScriptedEndpoint(ANSWERS_ONE_TASK.next_step) as endpoint:
        command = [TACKROOM, "run", "mine", "--model", "openai/test", "--json"]
        done = subprocess.run(command, env=os.environ | {"OPENAI_BASE_URL": endpoint.url}, stdout=subprocess.PIPE)
    run = json.loads(done.stdout)
    assert (done.returncode, run["passed"], run["failed"]) == (1, 1, 2), run
    with signed_in("up") as browser:
        assert "1/3 passed" in browser.get(run["path"]).text
        for asset in ("tackroom.css", "vendor/plotly-cartesian.min.js", "django_htmx/htmx-2.min.js"):
            browser.get(f"/static/{asset}").raise_for_status()
    with signed_in("demo") as browser:
        assert "Things to try" in browser.get("/").text
        assert "stable-yard" in browser.get("/batteries/").text
    print("The wheel ran a battery, served its scoreboard, and started the demo.")


if __name__ == "__main__":
    main()
