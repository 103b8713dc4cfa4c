import re
from datetime import timedelta

import pytest
from django.test import Client
from django.urls import URLPattern
from django.utils import timezone

from dashboard.urls import urlpatterns
from runs.models import LoginLink, Run
from runs.services.comments import add_comment
from runs.services.corrections import override_trial
from runs.services.people import add_person, issue_login_token
from tests.support.records import finish_all, launch, live_worker

pytestmark = pytest.mark.django_db
SIGN_OUT = '<form method="post" action="/logout/">'
PATHS = ["/" + re.sub("<.*?>", "1", str(url.pattern)) for url in urlpatterns if isinstance(url, URLPattern)]


def test_every_page_but_health_and_sign_in_needs_a_login(client):
    open_paths = [path for path in PATHS if not client.get(path).get("Location", "").startswith("/login/")]
    assert open_paths == ["/healthz", "/metrics", "/login/", "/login/1/"]
    assert client.get("/runs/", headers={"HX-Request": "true"}).status_code == 401


def test_a_link_signs_in_once_and_returns_to_the_page_that_was_wanted(client):
    link = f"/login/{issue_login_token(person=add_person(name='a', role='viewer'))}/"
    client.get("/batteries/?search=x", follow=True)
    assert client.get(link)["Location"] == "/batteries/?search=x" and client.get("/runs/").status_code == 200
    assert Client().get(link).status_code == 403


def test_signing_in_never_leads_to_another_site(client):
    client.get("/login/?next=//evil.test/")
    assert client.get(f"/login/{issue_login_token(person=add_person(name='a', role='viewer'))}/")["Location"] == "/"


def test_an_old_link_does_not_work_and_no_token_is_stored(client):
    token = issue_login_token(person=add_person(name="a", role="viewer"))
    assert token not in str(LoginLink.objects.values().get())
    LoginLink.objects.update(expires_at=timezone.now() - timedelta(seconds=1))
    assert client.get(f"/login/{token}/").status_code == 403


@pytest.mark.parametrize(("role", "checks_csrf"), [("viewer", False), ("approver", True)])
def test_writes_need_the_role_and_the_csrf_token(tmp_path, role, checks_csrf):
    run, client = launch(tmp_path), Client(enforce_csrf_checks=checks_csrf)
    client.force_login(add_person(name="a", role=role))
    form = {"battery": tmp_path.name, "model": "openai/x", "trials": 1, "parallel": 1}
    assert client.post("/runs/new/", form).status_code == client.post(f"/runs/{run.pk}/cancel/").status_code == 403
    assert client.post("/runs/new-session/", form | {"prompt": "x"}).status_code == 403
    assert client.post("/sessions/1/instruct/", {"action": "end"}).status_code == 403
    assert list(Run.objects.values_list("status", flat=True)) == ["queued"]


@pytest.mark.parametrize(("role", "checks_csrf"), [("viewer", False), ("approver", True)])
def test_corrections_and_comments_need_the_role_and_the_csrf_token(tmp_path, role, checks_csrf):
    run, client = launch(tmp_path), Client(enforce_csrf_checks=checks_csrf)
    finish_all(live_worker(), "fail")
    trial = run.trials.get()
    override = override_trial(trial=trial, status="pass", why="Read it.", author="b")
    flag = add_comment(run=run, trial=None, event=None, author="b", text="Look.", flag=True)
    client.force_login(add_person(name="a", role=role))
    paths = [
        *(f"/runs/{run.pk}/{action}/" for action in ("pin", "comment", "rescore", "rerun")),
        *(f"/trials/{trial.pk}/{action}/" for action in ("gates", "override", "rerun")),
        f"/corrections/{override.pk}/",
        f"/corrections/{override.pk}/undo/",
        f"/comments/{flag.pk}/flag/",
        "/compare/settle/",
    ]
    assert {path: client.post(path).status_code for path in paths} == dict.fromkeys(paths, 403)


def test_a_viewer_is_offered_no_write(client, tmp_path):
    run = launch(tmp_path)
    finish_all(live_worker(), "fail")
    other = launch(tmp_path)
    finish_all(live_worker())
    override = override_trial(trial=run.trials.get(), status="pass", why="Read it.", author="b")
    add_comment(run=run, trial=None, event=None, author="b", text="Look.", flag=True)
    client.force_login(add_person(name="a", role="viewer"))
    paths = [each.get_absolute_url() for each in (run, run.trials.get(), override)]
    for path in (*paths, f"/compare/?candidate={other.pk}"):
        assert re.findall('<form[^>]*method="post"[^>]*>', client.get(path).text) == [SIGN_OUT]
