"""Reading stored files."""

from typing import IO

from django.core.files.storage import default_storage


def storage_name(digest: str) -> str:
    return f"{digest[:2]}/{digest}"


class StoredFiles:
    def open(self, digest: str) -> IO[bytes]:
        return default_storage.open(storage_name(digest), "rb")
