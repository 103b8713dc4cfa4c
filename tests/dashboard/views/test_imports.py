import shutil

from runs.models import Battery, Run, Trial
from tests.support.outside import harbor_trial, prime_folder, put, step, trajectory

HOSTILE = "<script>alert(1)</script>"


def upload(client, path):
    with open(path, "rb") as file:
        return b"".join(client.post("/runs/import/", {"file": file}).streaming_content).decode()


def test_an_upload_is_imported_has_every_page_and_can_be_deleted(signed_in, tmp_path):
    tests = {"results": {"tests": [{"name": HOSTILE, "status": "failed"}]}}
    job = {"t/result.json": harbor_trial(HOSTILE, {HOSTILE: 0}, HOSTILE), "t/verifier/ctrf.json": tests}
    job |= {"t/agent/trajectory.json": trajectory(step("agent", HOSTILE, 10)), "u/config.json": {"trial_name": "u"}}
    put(put(tmp_path / "all", prime_folder("aborted")) / "job", job)
    page = upload(signed_in, shutil.make_archive(tmp_path / "all", "zip", tmp_path / "all"))
    assert "Imported 2 runs" in page and "The trial has no result" in page
    first, second = Run.objects.order_by("id")
    paths = [
        "/",
        "/runs/",
        "/batteries/",
        f"/batteries/{Battery.objects.get().pk}/",
        "/agents/",
        "/usage/?days=365",
        "/runs/new/",
    ]
    paths += [
        f"/runs/{first.pk}/",
        f"/runs/{first.pk}/export/markdown",
        f"/compare/?baseline={first.pk}&candidate={second.pk}",
    ]
    paths += [f"/trials/{trial.pk}/{tab}" for trial in Trial.objects.all() for tab in ("", "keep-alive/", "files/")]
    for path in paths:
        response = signed_in.get(path)
        assert response.status_code == 200 and (response.streaming or HOSTILE not in response.text), path
    assert "(imported)" not in signed_in.get("/runs/new/").text
    assert signed_in.post(f"/runs/{first.pk}/remove/")["Location"] == "/runs/" and Run.objects.get() == second


def test_a_wrong_or_oversized_upload_is_refused_with_the_cause(signed_in, tmp_path):
    assert "notes.txt: found nothing to import" in upload(signed_in, put(tmp_path, {"notes.txt": "Hi."}) / "notes.txt")
    assert signed_in.post("/runs/import/", CONTENT_LENGTH=str(3 * 2**30)).status_code == 413
    signed_in.logout()
    assert signed_in.post("/runs/import/", CONTENT_LENGTH=str(2**24)).status_code == 413
