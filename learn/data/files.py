"""Writing results so that nothing is lost: no half-written file, and no input overwritten."""

from __future__ import annotations

import errno
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from ...runtime.errors import InputError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_PREFIX, _SUFFIX = ".para-", ".part"
_ENDINGS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]
_scratches: dict[Path, int] = {}  # those in use, with the process that made each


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
    with scratch_beside(path) as scratch:
        with (draft := scratch / "draft").open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path.resolve())


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """A folder for drafts of `path`. It is locked while in use, so the next writer can tell one that a kill left."""
    from filelock import FileLock

    parent = path.resolve().parent
    for left in parent.glob(f"{_PREFIX}*{_SUFFIX}"):
        with suppress(OSError, NotImplementedError):
            if left not in _scratches and not left.is_symlink():
                with FileLock(left / "lock", timeout=0):
                    shutil.rmtree(left, ignore_errors=True)
                shutil.rmtree(left, ignore_errors=True)  # some systems keep a file for as long as it is open
    with _tidy_endings(), _naming(path):
        scratch = Path(tempfile.mkdtemp(_SUFFIX, _PREFIX, parent))
        _scratches[scratch], lock = os.getpid(), FileLock(scratch / "lock")
        try:
            with suppress(OSError, NotImplementedError):  # where nothing can be locked, nothing is swept either
                lock.acquire()
            yield scratch
        finally:
            lock.release()
            shutil.rmtree(scratch, ignore_errors=True)
            del _scratches[scratch]


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """A lack of room is reported for the result, and not for its draft."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_ROOM and (error.filename is None or _PREFIX in str(error.filename)):
            error.filename = str(path)
        raise


@contextmanager
def _tidy_endings() -> Iterator[None]:
    """Meanwhile, a signal that would end the process at once removes the drafts first."""
    may_handle = threading.current_thread() is threading.main_thread()
    taken = [each for each in _ENDINGS if may_handle and signal.getsignal(each) == signal.SIG_DFL]
    for each in taken:
        signal.signal(each, _end)
    try:
        yield
    finally:
        for each in taken:
            signal.signal(each, signal.SIG_DFL)


def _end(number: int, frame: object) -> None:
    for scratch, maker in list(_scratches.items()):
        if maker == os.getpid():
            shutil.rmtree(scratch, ignore_errors=True)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # the first process of a container is not ended by default


def _is_stream(path: Path) -> bool:
    return path.exists() and not path.is_file()
