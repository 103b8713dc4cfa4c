"""A real S3-compatible server on loopback: SeaweedFS, whose program is `weed`."""

import json
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress

from tests.support.waiting import until

KEYS = {"AWS_ACCESS_KEY_ID": "tests", "AWS_SECRET_ACCESS_KEY": "only-for-tests", "AWS_EC2_METADATA_DISABLED": "true"}
_PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


@contextmanager
def s3_server(folder):
    """Yields its address. It has the bucket "tests"."""
    credentials = [{"accessKey": KEYS["AWS_ACCESS_KEY_ID"], "secretKey": KEYS["AWS_SECRET_ACCESS_KEY"]}]
    identity = {"name": "tests", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    with ExitStack() as stack:
        ports = {name: stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in _PORTS}
    options = {
        **ports,
        "ip": "127.0.0.1",
        "dir": folder,
        "s3.config": folder / "s3.json",
        "s3.port.iceberg": 0,
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 64,
        "volume.max": 32,
        "filer.localSocket": "filer.sock",
        "s3.localSocket": "s3.sock",
    }
    with (folder / "log").open("w") as log:
        command = ["weed", "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        address = f"http://127.0.0.1:{ports['s3.port']}"
        until(lambda: server.poll() is not None or _listens(ports["s3.port"]))
        assert server.poll() is None, (folder / "log").read_text()
        _make_bucket(address)
        yield address
    finally:
        server.kill()
        server.wait()


def _listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


def _make_bucket(address):
    import boto3

    keys = {name.lower(): KEYS[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
    boto3.client("s3", endpoint_url=address, **keys).create_bucket(Bucket="tests")
