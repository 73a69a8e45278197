"""Snapshots of kernel text. After a deliberate change, `python tests/compiler/test_kernel_text.py` writes them anew."""

from pathlib import Path

import pytest

import paralang as para
from paralang.compiler import engine
from paralang.compiler.schedule.codegen import kernel_source
from paralang.runtime.key import PlanKey

CASES = {
    "gcn_forward": ("gcn[16] ; relu", {}),
    "sparse_input": ("dropout[0.5] ; weight[8]", {"sparse": ("x",)}),
    "attention_vjp": ("gat[8, 2]", {"call": "vjp"}),
}


def kernels(name):
    text, choices = CASES[name]
    network = para.loads(f"diagram main : [n, 64] -> [n, l] = {text}")["main"].morphism.network(True)
    return "\n".join(kernel_source(*each) for each in engine.compile(PlanKey(network, **choices)).bodies.items())


def snapshot(name):
    return Path(__file__).parent / "kernels" / f"{name}.txt"


@pytest.mark.parametrize("name", CASES)
def test_kernels_are_as_recorded(name):
    assert kernels(name) == snapshot(name).read_text()


if __name__ == "__main__":
    for case in CASES:
        snapshot(case).write_text(kernels(case))
