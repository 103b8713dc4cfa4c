import signal

from tests.support.outside import harbor_trial, put
from tests.support.waiting import until


def test_watch_follows_a_job_from_an_empty_folder_until_it_is_stopped(tackroom, tmp_path):
    (tmp_path / "jobs").mkdir()
    watcher, _ = tackroom.start("import", "jobs", "--watch", wait_for="Watching")
    files = {"result.json": {"n_total_trials": 3}, "a/result.json": harbor_trial("a", {"reward": 1})}
    put(tmp_path / "jobs/one", files)
    until(lambda: "Stored 1 trial" in watcher.log.read_text())
    put(tmp_path / "jobs/one", {"b/result.json": harbor_trial("b", {"reward": 0})})
    until(lambda: watcher.log.read_text().count("Stored 1 trial") == 2)
    assert tackroom.json("show", 1)["status"] == "running"
    watcher.send_signal(signal.SIGINT)
    assert watcher.wait() == 0 and "1/2 passed" in watcher.log.read_text()
    [run] = tackroom.json("import", "jobs")["runs"]
    assert (run["id"], run["status"], len(run["trials"])) == (1, "finished", 2)
