"""A container's limits, read from a tree of files like the system's."""

import pytest

from paralang.runtime.cpu import limits, threads

V1 = "5:memory:/docker/a:b\n4:cpu,cpuacct:/docker/a:b\n0::/\n"
NO_LIMIT = "9223372036854771712"


@pytest.mark.parametrize(
    ("groups", "files", "cores", "memory"),
    [
        ("0::/\n", {"cpu.max": "200000 100000\n", "memory.max": "5000\n"}, 2, 5000),
        ("0::/\n", {"cpu.max": "max 100000\n", "memory.max": "max\n"}, 16, None),
        ("0::/\n", {"cpu.max": "9000000 100000\n", "memory.max": ""}, 16, None),
        ("0::/pod/box\n", {"pod/cpu.max": "25000 10000", "pod/box/cpu.max": "8 1", "pod/memory.max": "7"}, 3, 7),
        ("0::/pod/box\n", {"pod/box/cpu.max": "1000 100000", "other/memory.max": "7"}, 1, None),
        (
            V1,
            {"cpu/cpu.cfs_quota_us": "400", "cpu/cpu.cfs_period_us": "100", "memory/memory.limit_in_bytes": "9"},
            4,
            9,
        ),
        (V1, {f"cpu,cpuacct/docker/a:b/cpu.cfs_{name}_us": "50" for name in ("quota", "period")}, 1, None),
        (
            V1,
            {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "1", "memory/memory.limit_in_bytes": NO_LIMIT},
            16,
            None,
        ),
    ],
)
def test_the_tightest_cgroup_counts(groups, files, cores, memory, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "allowed_cores", lambda: set(range(16)))
    installed = limits.usable_memory(tmp_path)
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{n}": t for n, t in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert (limits.usable_cores(tmp_path), limits.usable_memory(tmp_path)) == (cores, memory or installed)


def test_ranks_share_the_cores_unless_the_user_chose(monkeypatch):
    monkeypatch.setattr(threads, "usable_cores", lambda: 8)
    monkeypatch.setattr(threads, "_teams", [threads.Team(8)])
    for _ in range(2):
        threads.share_cores(3)
        assert threads.team().threads == 2
    threads.set_threads(5)
    threads.share_cores(3)
    assert threads.team().threads == 5
