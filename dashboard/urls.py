from django.urls import path, register_converter
from django.urls.converters import IntConverter

from dashboard.api import api
from dashboard.views import (
    accounts,
    agents,
    batteries,
    comparing,
    corrections,
    files,
    findings,
    home,
    keep_alive,
    notes,
    runs,
    sessions,
    trials,
    usage,
)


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
    path("runs/<id:pk>/export/<str:format>", runs.export, name="export"),
    path("runs/<id:pk>/pin/", runs.pin, name="pin"),
    path("runs/<id:pk>/comment/", notes.comment, name="comment"),
    path("runs/<id:pk>/rescore/", corrections.rescore_from_file, name="rescore-from-file"),
    path("runs/<id:pk>/rerun/", corrections.rerun_by_status, name="rerun"),
    path("runs/search/", notes.search_page, name="search"),
    path("comments/<id:pk>/flag/", notes.toggle_flag, name="flag"),
    path("corrections/<id:pk>/", corrections.correction, name="correction"),
    path("corrections/<id:pk>/undo/", corrections.undo, name="undo"),
    path("compare/", comparing.runs, name="compare"),
    path("compare/settle/", comparing.settle, name="settle"),
    path("compare/trials/", comparing.trials, name="compare-trials"),
    path("compare/grid/", comparing.grid, name="grid"),
    path("trials/<id:pk>/gates/", corrections.fix_gates, name="fix-gates"),
    path("trials/<id:pk>/override/", corrections.override, name="override"),
    path("trials/<id:pk>/rerun/", corrections.rerun_task, name="rerun-task"),
    path("trials/<id:pk>/", trials.trial_page, name="trial"),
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
    path("batteries/<id:pk>/trend.json", batteries.trend, name="battery-trend"),
    path("batteries/<id:pk>/costs.json", batteries.costs, name="battery-costs"),
    path("usage/", usage.usage, name="usage"),
    path("usage/chart.json", usage.chart, name="usage-chart"),
    path("api/", api.urls),
    path("agents/", agents.agent_list, name="agents"),
    path("agents/<id:pk>/", agents.agent, name="agent"),
]
