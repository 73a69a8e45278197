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

NAMES = ["exp", "log", "tanh", "erf", "softplus", "sqrt", "floor", "sin", "cos"]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1.5e-6), ("float64", 2e-15)])
def test_functions_are_accurate(dtype, tolerance):
    magnitudes = np.concatenate(
        [np.geomspace(1e-30, 1e30, 3001), np.linspace(0, 750, 30001), np.arange(9000) * np.pi / 2]
    )
    x = np.concatenate([magnitudes, -magnitudes, [np.inf, -np.inf, np.nan]]).astype(dtype)
    data = leaf("data", "x", Type(NODES))
    network = Network((data,), tuple(POINTWISE[name](data) for name in NAMES))
    found = Model(lambda training: network, dtype).forward({}, Graph.from_edges([], [], len(x)), x)
    expected = interpret(network.outputs, World(len(x), {}, {("data", "x"): x}))
    for name, ours, exact in zip(NAMES, found, expected, strict=True):
        with np.errstate(over="ignore"):
            rounded = exact.astype(dtype)
        np.testing.assert_allclose(ours, rounded, rtol=tolerance, atol=2 * np.finfo(dtype).tiny, err_msg=name)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 5e-7), ("float64", 1e-15)])
def test_atan2_is_accurate_in_every_quadrant(dtype, tolerance):
    magnitudes = np.concatenate([np.geomspace(1e-15, 1e15, 31), np.linspace(0, 3, 100), [np.inf, np.nan]])
    y, x = (axis.ravel().astype(dtype) for axis in np.meshgrid(*[np.concatenate([magnitudes, -magnitudes])] * 2))
    sides = leaf("data", "y", Type(NODES)), leaf("data", "x", Type(NODES))
    network = Network(sides, (POINTWISE["atan2"](*sides),))
    found = Model(lambda training: network, dtype).forward({}, Graph.from_edges([], [], len(x)), (y, x))
    np.testing.assert_allclose(found, np.arctan2(y, x, dtype=float), rtol=tolerance)


def test_powers_are_those_of_numpy_whatever_the_signs():
    magnitudes = np.concatenate([np.geomspace(1e-30, 1e30, 41), np.arange(0, 12, 0.25), [np.inf, np.nan]])
    x, y = (axis.ravel().astype("float32") for axis in np.meshgrid(*[np.concatenate([magnitudes, -magnitudes])] * 2))
    sides = leaf("data", "x", Type(NODES)), leaf("data", "y", Type(NODES))
    network = Network(sides, (POINTWISE["pow"](*sides),))
    found = Model(lambda training: network).forward({}, Graph.from_edges([], [], len(x)), (x, y))
    with np.errstate(all="ignore"):
        expected = np.power(x, y, dtype=float).astype("float32")
    np.testing.assert_allclose(found, expected, rtol=2e-7, atol=2 * np.finfo("float32").tiny)
