import pytest

from tests.support.outside import at, harbor_trial, put

FAILED_TEST = {"results": {"tests": [{"name": "test_speed", "status": "failed", "message": "Too slow by half."}]}}


def job(folder, started, rewards):
    """`rewards` has each task's reward in each of its trials. With None, the sandbox did not start."""
    config = {"job_id": folder.name, "agent": {"name": "worker", "model_name": "m"}}
    files = {"result.json": {"id": folder.name, "n_total_trials": sum(map(len, rewards.values()))}}
    for task, each in rewards.items():
        for number, reward in enumerate(each):
            name = f"{task}__{number}"
            result = ({"reward": reward}, None) if reward is not None else (None, "EnvironmentStartTimeoutError")
            facts = {"key": folder.name + name, "trial_name": name, "config": config, "started_at": at(started)}
            files[f"{name}/result.json"] = harbor_trial(task, *result, **facts)
            files |= {f"{name}/verifier/ctrf.json": FAILED_TEST} if reward == 0 else {}
    return put(folder, files)


@pytest.mark.one_database
def test_import_a_harbor_job_and_its_baseline_and_say_what_broke_and_whether_it_is_noise(tackroom, tmp_path):
    baseline = job(tmp_path / "monday", 0, {"eigen": [1], "git": [1], "qemu": [1]})
    candidate = job(tmp_path / "tuesday", 10, {"eigen": [0], "git": [1], "qemu": [None]})

    imported = tackroom.call("import", candidate, baseline)
    assert imported.stdout.endswith("tackroom compare 2 1\n")
    shown = tackroom.call("compare", 2, 1)
    assert shown.returncode == 0
    assert shown.stdout.startswith("Inconclusive: the score went from 2/2 to 1/2, and chance alone could do that.")
    rows = {line.split()[0]: line for line in shown.stdout.splitlines() if line}
    assert "broken" in rows["eigen"] and "test_speed" in rows["eigen"]
    assert "not comparable" in rows["qemu"] and "EnvironmentStartTimeoutError" in rows["qemu"]
    assert "at least four times each" in shown.stdout

    job(tmp_path / "again/before", 20, {"eigen": [1] * 4})
    job(tmp_path / "again/with-the-change", 30, {"eigen": [0] * 4})
    assert tackroom.call("import", "again").stdout.endswith("tackroom compare 3 4\n")
    settled = tackroom.json("compare", 3, 4, status=1)
    assert (settled["verdict"], settled["broken"], settled["p_worse"]) == ("worse", ["eigen"], 1 / 70)
