import os
import shutil
import uuid

import pytest

from tests.support.bucket import s3_server


@pytest.fixture(scope="session")
def s3_address(tmp_path_factory):
    if not (shutil.which("weed") and os.environ.get("TACKROOM_DATABASE_URL") and os.environ.get("TACKROOM_REDIS_URL")):
        pytest.skip("needs TACKROOM_DATABASE_URL, TACKROOM_REDIS_URL, and SeaweedFS's `weed` on the PATH")
    with s3_server(tmp_path_factory.mktemp("s3")) as address:
        yield address


@pytest.fixture
def bucket_url(s3_address):
    return f"s3://tests/{uuid.uuid4().hex}?endpoint={s3_address}"
