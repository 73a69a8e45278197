import pytest

from paralang.runtime.cpu.threads import Pace


def shared_runs(pace, shared_seconds, alone_seconds, runs=1024):
    choices = []
    for _ in range(runs):
        choices.append(pace.shares)
        pace.record(shared_seconds if pace.shares else alone_seconds)
    return sum(choices) / runs


@pytest.mark.parametrize(("shared", "alone"), [(1e-5, 2e-5), (4e-4, 8e-4), (1.0, 2.0)])
def test_threads_are_used_where_they_are_faster(shared, alone):
    assert shared_runs(Pace(), shared, alone) > 0.97


def test_a_brief_stage_follows_a_change_of_what_is_faster():
    pace = Pace()
    assert shared_runs(pace, 2e-5, 1e-5) < 0.03
    assert shared_runs(pace, 1e-5, 2e-5) > 0.97
