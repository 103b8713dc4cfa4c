from django.urls import path, register_converter
from django.urls.converters import IntConverter

from dashboard.views import accounts, agents, batteries, files, findings, home, keep_alive, runs, sessions, trials


class IdConverter(IntConverter):
    # Longer numbers do not fit a database's integers.
    regex = "[0-9]{1,18}"


register_converter(IdConverter, "id")

urlpatterns = [
    path("", home.home, name="home"),
    path("healthz", home.health),
    path("login/", accounts.login_help, name="login"),
    path("login/<str:token>/", accounts.login_by_link),
    path("logout/", accounts.logout, name="logout"),
    path("runs/", runs.run_list, name="runs"),
    path("runs/new/", runs.new_run, name="new-run"),
    path("runs/new-session/", sessions.new_session, name="new-session"),
    path("runs/findings/", findings.finding_list, name="findings"),
    path("runs/<id:pk>/", runs.scoreboard, name="run"),
    path("runs/<id:pk>/chart.json", runs.chart, name="run-chart"),
    path("runs/<id:pk>/cancel/", runs.cancel, name="cancel-run"),
    path("trials/<id:pk>/", trials.trial, name="trial"),
    path("trials/<id:pk>/events/", trials.events, name="trial-events"),
    path("trials/<id:pk>/events/<id:number>/download", trials.download_event, name="download-event"),
    path("trials/<id:pk>/keep-alive/", keep_alive.log, name="keep-alive"),
    path("trials/<id:pk>/keep-alive.md", keep_alive.download, name="keep-alive-download"),
    path("trials/<id:pk>/files/", files.file_list, name="trial-files"),
    path("trials/<id:pk>/file/", files.file_view, name="trial-file"),
    path("trials/<id:pk>/file/download", files.download, name="download-file"),
    path("sessions/<id:pk>/instruct/", sessions.instruction, name="instruct"),
    path("batteries/", batteries.battery_list, name="batteries"),
    path("batteries/<id:pk>/", batteries.battery, name="battery"),
    path("agents/", agents.agent_list, name="agents"),
    path("agents/<id:pk>/", agents.agent, name="agent"),
]
