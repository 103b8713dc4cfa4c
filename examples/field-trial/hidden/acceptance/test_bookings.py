import importlib
import io
import json
from wsgiref.util import setup_testing_defaults

import bookings
import pytest


class Client:
    def __init__(self, path):
        self.path = path
        self.restart()

    def restart(self):
        self.app = importlib.reload(bookings).create_app(self.path, {"t1": "desk", "t2": "lab"})

    def __call__(self, method, url, body=b"", authorization="Bearer t1"):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        path, _, query = url.partition("?")
        environ = {"REQUEST_METHOD": method, "PATH_INFO": path, "QUERY_STRING": query, "SCRIPT_NAME": ""}
        environ |= {"wsgi.input": io.BytesIO(content), "CONTENT_LENGTH": str(len(content))}
        environ |= {"CONTENT_TYPE": "application/json"} | (
            {"HTTP_AUTHORIZATION": authorization} if authorization else {}
        )
        setup_testing_defaults(environ)
        seen = []
        answer = b"".join(self.app(environ, lambda status, headers, *_: seen.extend([int(status[:3]), headers])))
        status, headers = seen
        assert not answer or {name.lower(): value for name, value in headers}["content-type"].startswith(
            "application/json"
        )
        assert status < 400 or json.loads(answer)["error"]
        return status, json.loads(answer) if answer else None

    def book(self, room, start, end):
        return self("POST", "/bookings", {"room": room, "start": start, "end": end})


@pytest.fixture
def client(tmp_path):
    return Client(str(tmp_path / "data"))


def test_only_health_is_open(client):
    assert client("GET", "/health", authorization="") == (200, {"ok": True})
    assert {client("GET", "/bookings", authorization=text)[0] for text in ("", "t1", "Bearer desk", "Basic t1")} == {
        401
    }


def test_only_the_owner_deletes(client):
    status, made = client.book("loft", 0, 24)
    assert (status, made) == (201, {"id": made["id"], "owner": "desk", "room": "loft", "start": 0, "end": 24})
    url = f"/bookings/{made['id']}"
    assert client("DELETE", url, authorization="Bearer t2")[0] == 403
    assert client("GET", url, authorization="Bearer t2") == (200, made)
    assert client("DELETE", url) == (204, None)
    assert client("GET", url)[0] == 404


def test_bad_bodies(client):
    for fields in [(" ", 1, 2), (7, 1, 2), ("a", 2, 2), ("a", -1, 2), ("a", 1, 25), ("a", "1", 2), ("a", True, 2)]:
        assert client.book(*fields)[0] == 400, fields
    for body in (b"", b"{", [], {"room": "a", "start": 1}):
        assert client("POST", "/bookings", body)[0] == 400, body


def test_overlaps(client):
    hours = [(9, 12), (11, 13), (8, 14), (10, 11), (12, 13), (8, 9)]
    assert [client.book("loft", *pair)[0] for pair in hours] == [201, 409, 409, 409, 201, 201]
    assert client.book("cellar", 9, 12)[0] == 201


def test_listing(client):
    late, other, early, noon = (
        client.book(room, h, h + 1)[1] for room, h in [("a b", 15), ("c", 8), ("a b", 8), ("a b", 12)]
    )
    assert client("GET", "/bookings")[1] == {"items": [other, early, noon, late], "total": 4}
    assert client("GET", "/bookings?room=a%20b&offset=1&limit=1")[1] == {"items": [noon], "total": 3}
    assert client("GET", "/bookings?limit=0")[1] == {"items": [], "total": 4}
    assert [client("GET", f"/bookings?{query}")[0] for query in ("limit=x", "offset=-1")] == [400, 400]


def test_unknown_paths_and_methods(client):
    assert [client("GET", url)[0] for url in ("/rooms", "/bookings/99", "/bookings/x")] == [404] * 3
    assert client("PUT", "/bookings")[0] == 405


def test_a_restart_keeps_bookings_and_never_reuses_an_id(client):
    kept, dropped = client.book("loft", 1, 2)[1], client.book("loft", 2, 3)[1]
    client("DELETE", f"/bookings/{dropped['id']}")
    client.restart()
    assert client("GET", "/bookings")[1]["items"] == [kept]
    assert client.book("loft", 2, 3)[1]["id"] not in (kept["id"], dropped["id"])
