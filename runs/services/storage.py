"""Files kept by content hash, through Django's storage API."""

import hashlib
import os
import shutil
import tempfile
from pathlib import Path
from typing import IO, Any

from django.core.files import File
from django.core.files.storage import FileSystemStorage, default_storage

from runs.core.trees import Blob
from runs.queries.files import StoredFiles, storage_name

CHUNK_BYTES = 2**20


class AtomicFolder(FileSystemStorage):
    """A name is a content hash, so a file must appear whole or not at all, and writing it twice is harmless."""

    def get_available_name(self, name: str, max_length: int | None = None) -> str:
        return name

    def _save(self, name: str, content: Any) -> str:
        path = Path(self.path(name))
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(dir=path.parent, prefix=".partial-")
        try:
            with open(descriptor, "wb") as file:
                shutil.copyfileobj(content, file)
                file.flush()
                os.fsync(descriptor)
            os.replace(partial, path)
        finally:
            Path(partial).unlink(missing_ok=True)
        return name


class FileStore(StoredFiles):
    def put(self, content: IO[bytes]) -> Blob:
        # Read once into a copy, since the source may be changing, and the name must match what is saved.
        with tempfile.SpooledTemporaryFile(CHUNK_BYTES) as copy:
            digest = hashlib.sha256()
            while chunk := content.read(CHUNK_BYTES):
                digest.update(chunk)
                copy.write(chunk)
            blob = Blob(digest.hexdigest(), copy.tell())
            if not default_storage.exists(storage_name(blob.digest)):
                copy.seek(0)
                default_storage.save(storage_name(blob.digest), File(copy))
        return blob
