"""The vector versions of the functions, against NumPy's, over their whole range."""

import numpy as np
import pytest

from paralang.compiler.model import Model
from paralang.ir.interpret import World, interpret
from paralang.ir.leaves import leaf
from paralang.ir.network import Network
from paralang.ir.pointwise import POINTWISE
from paralang.ir.types import NODES, Type
from paralang.runtime.graph import Graph

NAMES = ["exp", "log", "tanh", "erf", "softplus", "sqrt", "floor"]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1.5e-6), ("float64", 2e-15)])
def test_functions_are_accurate(dtype, tolerance):
    magnitudes = np.concatenate([np.geomspace(1e-30, 1e30, 3001), np.linspace(0, 750, 30001)])
    x = np.concatenate([magnitudes, -magnitudes, [np.inf, -np.inf, np.nan]]).astype(dtype)
    data = leaf("data", "x", Type(NODES))
    network = Network((data,), tuple(POINTWISE[name](data) for name in NAMES))
    found = Model(lambda training: network, dtype).forward({}, Graph.from_edges([], [], len(x)), x)
    expected = interpret(network.outputs, World(len(x), {}, {("data", "x"): x}))
    for name, ours, exact in zip(NAMES, found, expected, strict=True):
        with np.errstate(over="ignore"):
            rounded = exact.astype(dtype)
        np.testing.assert_allclose(ours, rounded, rtol=tolerance, atol=2 * np.finfo(dtype).tiny, err_msg=name)
