from urllib.parse import urlsplit

import pytest

from tests.support.endpoint import Endpoint

FETCH = """
import http.client, os, socket, urllib.request, urllib.parse
proxy = urllib.parse.urlsplit(os.environ["https_proxy"])
def tunnel(port):
    connection = http.client.HTTPConnection(proxy.hostname, proxy.port)
    connection.set_tunnel("127.0.0.1", port)
    connection.request("GET", "/")
    return connection.getresponse().status
def plain(port):
    return urllib.request.urlopen(f"http://127.0.0.1:{port}/").status
"""


@pytest.mark.parametrize("tier", ["bubblewrap"], indirect=True)
async def test_the_proxy_admits_only_listed_hosts(each_tier_player):
    with Endpoint() as listed, Endpoint() as other:
        good, bad = urlsplit(listed.url).port, urlsplit(other.url).port
        cells = [f"plain({good}), tunnel({good})", f"plain({bad})", f"tunnel({bad})"]
        direct = f"socket.create_connection(('127.0.0.1', {good}))"
        played = await each_tier_player.play(FETCH, *cells, direct, keys=f'hosts = ["127.0.0.1:{good}"]')
    _, admitted, plain, tunnelled, unproxied = played.outputs
    assert admitted == "(200, 200)\n"
    assert "403" in plain and "403" in tunnelled and "ConnectionRefusedError" in unproxied


@pytest.mark.parametrize("tier", ["bubblewrap"], indirect=True)
async def test_a_task_can_serve_itself_on_its_private_loopback(each_tier_player):
    code = "from socket import *\ns = create_server(('127.0.0.1', 8000))\nbool(create_connection(('localhost', 8000)))"
    assert (await each_tier_player.play(code, keys="loopback = true")).outputs == ["True\n"]


@pytest.mark.parametrize("tier", ["landlock"], indirect=True)
@pytest.mark.parametrize("keys", ['hosts = ["example.test"]', "loopback = true"])
async def test_work_that_needs_a_loopback_is_refused_where_there_is_none(each_tier_player, keys):
    result = (await each_tier_player.play(keys=keys)).result
    assert (result.status, result.follow_up) == ("error", None)
    assert "needs a private loopback" in result.reason and each_tier_player.endpoint.requests == []
