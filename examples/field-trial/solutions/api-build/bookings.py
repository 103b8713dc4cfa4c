import json
import re
from collections.abc import Mapping
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

Json = dict[str, Any]
Answer = tuple[int, Json | None]


def create_app(path: str, tokens: Mapping[str, str]) -> WSGIApplication:
    file = Path(path)

    def app(environ: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
        data = json.loads(file.read_text()) if file.exists() else {"last_id": 0, "bookings": []}
        scheme, _, token = environ.get("HTTP_AUTHORIZATION", "").partition(" ")
        status, body = route(environ, tokens.get(token) if scheme == "Bearer" else None, data)
        if status in (201, 204):
            file.write_text(json.dumps(data))
        phrase = HTTPStatus(status).phrase
        start_response(f"{status} {phrase}", [("Content-Type", "application/json")])
        return [] if status == 204 else [json.dumps(body or {"error": phrase}).encode()]

    return app


def route(environ: WSGIEnvironment, user: str | None, data: Json) -> Answer:
    method, path = environ["REQUEST_METHOD"], environ["PATH_INFO"]
    if path == "/health":
        return (200, {"ok": True}) if method == "GET" else (405, None)
    if user is None:
        return 401, None
    if path == "/bookings":
        if method == "POST":
            return add(environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0)), user, data)
        return page(dict(parse_qsl(environ.get("QUERY_STRING", ""))), data) if method == "GET" else (405, None)
    booking = next((item for item in data["bookings"] if path == f"/bookings/{item['id']}"), None)
    if booking is None:
        return 404, None
    if method != "DELETE":
        return (200, booking) if method == "GET" else (405, None)
    if booking["owner"] != user:
        return 403, None
    data["bookings"].remove(booking)
    return 204, None


def add(body: bytes, user: str, data: Json) -> Answer:
    try:
        room, start, end = (json.loads(body)[key] for key in ("room", "start", "end"))
    except (ValueError, KeyError, TypeError):
        return 400, None
    if not (isinstance(room, str) and room.strip() and type(start) is type(end) is int and 0 <= start < end <= 24):
        return 400, None
    if any(item["room"] == room and start < item["end"] and item["start"] < end for item in data["bookings"]):
        return 409, None
    data["last_id"] += 1
    data["bookings"].append({"id": data["last_id"], "owner": user, "room": room, "start": start, "end": end})
    return 201, data["bookings"][-1]


def page(query: dict[str, str], data: Json) -> Answer:
    if not all(re.fullmatch("[0-9]+", query.get(key, "0")) for key in ("limit", "offset")):
        return 400, None
    items = [item for item in data["bookings"] if query.get("room", item["room"]) == item["room"]]
    items.sort(key=lambda item: (item["start"], item["id"]))
    return 200, {
        "items": items[int(query.get("offset", 0)) :][: int(query.get("limit", len(items)))],
        "total": len(items),
    }
