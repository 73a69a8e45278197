"""Writing results so that nothing is lost: no half-written file, and no input overwritten."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from ...runtime.errors import InputError


def check_writable(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Fails now if writing would fail later, or would replace one of `inputs`."""
    if path.exists() and any(file.exists() and path.samefile(file) for file in inputs):
        raise InputError(f"cannot write {path}: it is one of the inputs")
    folder = path.resolve().parent
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    if not folder.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    if not (os.access(path, os.W_OK) or not path.exists()) or not (_is_stream(path) or os.access(folder, os.W_OK)):
        raise InputError(f"cannot write {path}: permission denied")


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole."""
    check_writable(path)
    if _is_stream(path):
        with path.open("wb") as stream:
            yield stream
        return
    path = path.resolve()
    draft = path.with_name(f".{secrets.token_hex(6)}.part")
    try:
        with draft.open("xb") as file:
            if path.exists():
                draft.chmod(path.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _is_stream(path: Path) -> bool:
    return path.exists() and not path.is_file()
