import io

import pytest
from bookings import create_app


@pytest.mark.parametrize(
    ("request_line", "token", "expected"),
    [
        ("GET /health", "", 200),
        ("GET /bookings", "", 401),
        ("GET /bookings", "wrong", 401),
        ("GET /bookings", "key", 200),
        ("POST /bookings", "key", 400),
        ("PUT /bookings", "key", 405),
        ("GET /bookings/1", "key", 404),
        ("GET /rooms", "key", 404),
    ],
)
def test_status(tmp_path, request_line, token, expected):
    method, path = request_line.split()
    environ = {"REQUEST_METHOD": method, "PATH_INFO": path, "HTTP_AUTHORIZATION": f"Bearer {token}"}
    app, seen = create_app(str(tmp_path / "data"), {"key": "desk"}), []
    app(environ | {"wsgi.input": io.BytesIO()}, lambda status, headers: seen.append(int(status[:3])))
    assert seen == [expected]
