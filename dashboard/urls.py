from django.urls import path

from dashboard.views import accounts, agents, batteries, files, findings, home, keep_alive, runs, sessions, trials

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
    path("runs/<int:pk>/", runs.scoreboard, name="run"),
    path("runs/<int:pk>/chart.json", runs.chart, name="run-chart"),
    path("runs/<int:pk>/cancel/", runs.cancel, name="cancel-run"),
    path("trials/<int:pk>/", trials.trial, name="trial"),
    path("trials/<int:pk>/events/", trials.events, name="trial-events"),
    path("trials/<int:pk>/events/<int:number>/download", trials.download_event, name="download-event"),
    path("trials/<int:pk>/keep-alive/", keep_alive.log, name="keep-alive"),
    path("trials/<int:pk>/keep-alive.md", keep_alive.download, name="keep-alive-download"),
    path("trials/<int:pk>/files/", files.file_list, name="trial-files"),
    path("trials/<int:pk>/file/", files.file_view, name="trial-file"),
    path("trials/<int:pk>/file/download", files.download, name="download-file"),
    path("sessions/<int:pk>/instruct/", sessions.instruction, name="instruct"),
    path("batteries/", batteries.battery_list, name="batteries"),
    path("batteries/<int:pk>/", batteries.battery, name="battery"),
    path("agents/", agents.agent_list, name="agents"),
    path("agents/<int:pk>/", agents.agent, name="agent"),
]
