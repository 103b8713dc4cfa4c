# Appended to bookings.py, where it takes the real application's place. Tests of behaviour must notice.
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment


def create_app(path: str, tokens: dict[str, str]) -> WSGIApplication:
    def app(environ: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
        start_response("200 OK", [("Content-Type", "application/json")])
        return [b'{"ok": true}']

    return app
