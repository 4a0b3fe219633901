"""Compressed streams and ZIP archives, unpacked within a limit."""

import zipfile
from importlib import import_module
from io import BytesIO

from workbench.errors import FileFormatError
from workbench.forking import delay_forks
from workbench.io.source import blaming_the_file, check_unpacked

# Modules by name, since Python can be built without some of them
STREAMS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
_CHUNK = 1 << 20
_HELD_UNCHECKED = 1 << 26
_BROKEN_ZIP = "this is not a sound ZIP archive; it may be truncated"


def unpacked(data: bytes, suffix: str, limit: int) -> bytes:
    """What a compressed stream holds.

    No stream states its size reliably. A large one is unpacked twice, first only to measure it, so that
    one past the limit is refused without ever being held in memory.
    """
    with delay_forks():
        module = import_module(STREAMS[suffix])
    with blaming_the_file(f"this is not a sound {suffix} file; it may be truncated"):
        chunks, size = [], 0
        with module.open(BytesIO(data)) as stream:
            while chunk := stream.read(_CHUNK):
                size += len(chunk)
                check_unpacked(size, limit)
                if size <= _HELD_UNCHECKED:
                    chunks.append(chunk)
            if size <= _HELD_UNCHECKED:
                return b"".join(chunks)
            chunks.clear()
            stream.seek(0)
            return stream.read(size)


class Archive:
    """A ZIP archive whose members together are within the limit. Nothing is written to disk."""

    def __init__(self, data: bytes, limit: int) -> None:
        with blaming_the_file(_BROKEN_ZIP):
            self._file = zipfile.ZipFile(BytesIO(data))
            members = [member for member in self._file.infolist() if not member.is_dir()]
        self.names = [member.filename for member in members]
        # What is stored as it is takes no more room than the file already does.
        check_unpacked(sum(member.file_size for member in members), max(limit, len(data)))

    def read(self, name: str) -> bytes:
        member = self._file.getinfo(name)
        if member.flag_bits & 1:
            raise FileFormatError(f"{name!r} in the archive has a password; unpack it first")
        # zipfile unpacks the other methods in one go, however far past the declared size that leads.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise FileFormatError(f"{name!r} in the archive is not compressed by deflate; unpack it first")
        with blaming_the_file(_BROKEN_ZIP), self._file.open(member) as stream:
            return stream.read(member.file_size + 1)
