"""The cores and the memory that this process may use. A container has less of both than its machine."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_SYSTEM_ROOT = Path("/")


def allowed_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def usable_cores(root: Path = _SYSTEM_ROOT) -> int:
    """Threads beyond a quota of processor time would use it up early in each period, and then all stand still."""
    quotas = [
        *_cgroup_limits(root, "", "cpu.max"),
        *_cgroup_limits(root, "cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    return min([len(allowed_cores()), *(math.ceil(time / period) for time, period in quotas)])


def usable_memory(root: Path = _SYSTEM_ROOT) -> float:
    """In bytes."""
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf
    limits = [*_cgroup_limits(root, "", "memory.max"), *_cgroup_limits(root, "memory", "memory.limit_in_bytes")]
    return min([installed, *(size for (size,) in limits)])


def _cgroup_limits(root: Path, controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files, for each cgroup that sets the limit. The others hold `max` or -1."""
    for folder in _cgroup_folders(root, controller):
        with suppress(OSError, ValueError):
            values = [int(word) for file in files for word in (folder / file).read_bytes().split()]
            if min(values) > 0:
                yield values


def _cgroup_folders(root: Path, controller: str) -> Iterator[Path]:
    """This process's cgroup and all above it. Version 1 has a tree for each controller, and version 2 a nameless one.

    A container may see its own cgroup at the top of the tree, whatever its path is said to be.
    """
    with suppress(OSError):
        for line in os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                own = PurePosixPath(path.lstrip("/"))
                for tree in {controller, controllers}:
                    yield from (root / "sys/fs/cgroup" / tree / group for group in (own, *own.parents))
