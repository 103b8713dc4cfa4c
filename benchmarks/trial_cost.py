"""The processor time that a trial costs a worker and its sandboxes, with recording on.

Run it as `python benchmarks/trial_cost.py`. The model is instant and is served from this process, so it is not counted.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from workers.scripted import Part, Script, ScriptedEndpoint, Step

TRIALS, AT_ONCE = 100, 10
SHORT, LONG = 10, 60
TACKROOM = [sys.executable, "-P", "-m", "dashboard.cli"]
TASK = """
[[task]]
id = "{steps}"
prompt = "Take {steps} steps."
gate = [{{ name = "result", file = "result.txt" }}]
"""


def script() -> Script:
    last = Step(code="open('result.txt', 'w').write('done')")
    parts = (Part(when=f"Take {n} ", step=(*[Step(code="1 + 1")] * (n - 1), last)) for n in (SHORT, LONG))
    return Script(part=tuple(parts))


def cpu_seconds(pid: int) -> float:
    return float(sum(psutil.Process(pid).cpu_times()[:4]))


def measure(folder: Path, environment: dict[str, str], worker_pid: int, steps: int, trials: int) -> tuple[float, float]:
    """Processor and wall seconds for each trial."""
    options = ["--model", "openai/instant", "--task", str(steps), "--trials", str(trials), "--parallel", str(AT_ONCE)]
    used, began = cpu_seconds(worker_pid), time.monotonic()
    done = subprocess.run([*TACKROOM, "run", str(folder), *options, "--json"], env=environment, capture_output=True)
    if json.loads(done.stdout).get("passed") != trials:
        sys.exit(f"Not every trial passed: {done.stderr.decode()}")
    return (cpu_seconds(worker_pid) - used) / trials, (time.monotonic() - began) / trials


def bare_python_seconds(repeats: int = 30) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    for _ in range(repeats):
        subprocess.run([sys.executable, "-I", "-S", "-c", "pass"], check=True)
    return (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before) / repeats


def main() -> None:
    with tempfile.TemporaryDirectory() as name, ScriptedEndpoint(script().next_step) as endpoint:
        folder = Path(name)
        (folder / "battery.toml").write_text(TASK.format(steps=SHORT) + TASK.format(steps=LONG))
        environment = {**os.environ, "TACKROOM_HOME": str(folder / "data"), "OPENAI_BASE_URL": endpoint.url}
        command = [*TACKROOM, "worker", "--until-input-ends"]
        with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as worker:
            assert worker.stderr is not None
            print(worker.stderr.readline().decode().strip())
            measure(folder, environment, worker.pid, SHORT, AT_ONCE)
            short, wall = measure(folder, environment, worker.pid, SHORT, TRIALS)
            long, _ = measure(folder, environment, worker.pid, LONG, TRIALS // 2)
            worker.communicate()
    bare, step = bare_python_seconds(), (long - short) / (LONG - SHORT)
    for label, seconds in (
        ("Starting a bare Python", bare),
        (f"A trial of {SHORT} steps", short),
        ("One more step", step),
    ):
        print(f"{label:24} {seconds * 1000:7.1f} ms of CPU {seconds / bare:6.2f} x")
    print(f"{TRIALS} trials, {AT_ONCE} at once, took {wall * TRIALS:.1f} s.")


if __name__ == "__main__":
    main()
