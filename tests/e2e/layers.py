"""Image layers made entry by entry, with names and types that no file system would allow."""

import io
import tarfile
from typing import NamedTuple


class Entry(NamedTuple):
    header: tarfile.TarInfo
    content: bytes = b""


def layer(*entries: Entry) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for header, content in entries:
            archive.addfile(header, io.BytesIO(content))
    return buffer.getvalue()


def entry(name: str, kind: bytes, **fields: object) -> Entry:
    """`fields` are those of a TarInfo, such as `uid` and `pax_headers`."""
    header = tarfile.TarInfo(name)
    header.type = kind
    for field, value in fields.items():
        setattr(header, field, value)
    return Entry(header)


def file(name: str, content: bytes = b"", **fields: object) -> Entry:
    return Entry(entry(name, tarfile.REGTYPE, size=len(content), **fields).header, content)


def folder(name: str, mode: int = 0o755, **fields: object) -> Entry:
    return entry(name, tarfile.DIRTYPE, mode=mode, **fields)


def symlink(name: str, target: str) -> Entry:
    return entry(name, tarfile.SYMTYPE, linkname=target)


def hard_link(name: str, target: str) -> Entry:
    return entry(name, tarfile.LNKTYPE, linkname=target)


def xattrs(values: dict[str, bytes]) -> dict[str, str]:
    """For `pax_headers`."""
    return {
        f"SCHILY.xattr.{name}": value.decode(errors="surrogateescape")
        for name, value in values.items()
    }
