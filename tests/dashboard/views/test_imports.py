import shutil
from pathlib import Path

from django.core.files.uploadedfile import SimpleUploadedFile

from runs.models import Battery, Run, Trial
from tests.support.outside import at, harbor_trial, prime_folder, put, step, trajectory

HOSTILE = "<script>alert(1)</script>"


def upload(client, *paths):
    files = [SimpleUploadedFile(Path(path).name, Path(path).read_bytes()) for path in paths]
    return b"".join(client.post("/runs/import/", {"file": files}).streaming_content).decode()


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


def test_two_uploaded_jobs_are_offered_for_comparison_with_the_earlier_as_the_baseline(signed_in, tmp_path):
    def archive(name, reward, started):
        trial = harbor_trial("a", {"reward": reward}, key=name, config={"job_id": name}, started_at=at(started))
        return shutil.make_archive(tmp_path / name, "zip", put(tmp_path / name, {"a/result.json": trial}))

    page = upload(signed_in, archive("new", 0, 10), put(tmp_path, {"x.txt": "Hi."}) / "x.txt", archive("old", 1, 0))
    new, old = Run.objects.order_by("id")
    assert "x.txt: found nothing" in page and f"?baseline={old.pk}&amp;candidate={new.pk}" in page
    page = signed_in.get("/compare/", {"candidate": new.pk}).text
    assert "Broke: a." in page and "Reward 0" in page and "at least four times each" in page


def test_a_wrong_or_oversized_upload_is_refused_with_the_cause(signed_in, tmp_path):
    assert "notes.txt: found nothing to import" in upload(signed_in, put(tmp_path, {"notes.txt": "Hi."}) / "notes.txt")
    assert signed_in.post("/runs/import/", CONTENT_LENGTH=str(3 * 2**30)).status_code == 413
    signed_in.logout()
    assert signed_in.post("/runs/import/", CONTENT_LENGTH=str(2**24)).status_code == 413
