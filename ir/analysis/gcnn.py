"""Whether a network is a GCNN, read off its IR, however the diagram was written."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from ..computed import computes_with
from ..features import BROADCAST, CONCAT, REDUCE, TRANSPOSE
from ..leaves import INPUT, NOISE, name_of, role_of
from ..network import Network
from ..nodes import Node, dependents, topological
from ..normal import row_scalar
from ..pointwise import DIV, MUL
from ..rows import DENSE, GATHER, SEGMENT, TOTAL, gather, is_sum, map_of
from ..sizes import product
from ..types import MEMBERSHIP, NODES, Dst, Included, IndexMap, Src
from .findings import Finding, box_of


def gcnn(network: Network) -> Finding:
    """Whether the network is a chain of σ(M X W). The identity is the empty chain."""
    try:
        _Chain(network).check()
    except _NoChain as fault:
        return Finding(False, str(fault))
    return Finding(True)


_MIXING = (REDUCE, BROADCAST)
_MIXES = "mixes the features of a row, and σ is pointwise"
_UNEVEN = "has a constant that differs between features, and σ is one function for them all"


class _NoChain(Exception):
    """Why a network is not a GCNN."""


@dataclass
class _Matrix:
    """An M: the ends that it takes values from, and the factors of its entries, with their powers."""

    source: IndexMap
    node: Node = field(compare=False)
    factors: Counter[tuple[Node, int]] = field(default_factory=Counter)


class _Chain:
    """Follows the one path that the data takes through a GCNN."""

    def __init__(self, network: Network) -> None:
        self.network = network
        order = topological(network.outputs)
        self.data = dependents(order, lambda node: role_of(node) == "data")
        self.varying = dependents(order, lambda node: node.op in (INPUT, NOISE, SEGMENT, TOTAL))
        self.foreign = dependents(order, _is_foreign)
        self.numbers = _alike_in_all_features(node for node in order if node not in self.varying)
        self.matrices: list[_Matrix] = []
        self.weights: set[str] = set()

    def check(self) -> None:
        for node in sorted(topological(self.network.outputs), key=lambda node: not node.args):  # boxes share constants
            if construct := computes_with(node):
                raise self._fault(node, f"uses `{construct}`, and M has the edges of A")
        for side, wires in (("input", self.network.inputs), ("result", self.network.outputs)):
            if len(wires) != 1:
                raise _NoChain(f"it has {len(wires)} {side}s, not one")
            if wires[0].type.rows != NODES or len(wires[0].type.shape) != 1:
                raise _NoChain(f"its {side} is {wires[0].type}, not a matrix with one row for each node")
        if self.network.outputs[0] not in self.data:
            raise _NoChain("its result does not depend on its input")
        for run in self._linear_runs():
            self._check_run(run)
        if not self.matrices and self.network.outputs != self.network.inputs:
            raise self._fault(self.network.outputs[0], "has no M X W before it")
        for matrix in self.matrices:
            if matrix != self.matrices[0]:
                first = box_of(self.network, self.matrices[0].node)
                raise self._fault(matrix.node, f"does not use the same M as {first}")
        for path in self.network.params:
            if path not in self.weights:
                raise _NoChain(f"the parameter `{path}` is not the W of any layer")

    def _linear_runs(self) -> list[list[Node]]:
        """The linear steps between one σ and the next, from the input to the result."""
        runs: list[list[Node]] = [[]]
        node, activation = self.network.outputs[0], None
        while node.op is not INPUT:
            if self._is_linear_step(node):
                runs[-1].append(node)
                (node,) = (arg for arg in node.args if arg in self.data)
            else:
                runs.append([])
                node, activation = self._activation_input(node), node
        if activation and not any(step.op in (DENSE, GATHER) for step in runs[-1]):
            raise self._fault(activation, "acts on the input before any M X W")
        return [run[::-1] for run in reversed(runs)]

    def _is_linear_step(self, node: Node) -> bool:
        carried = [arg in self.data for arg in node.args]
        if node.op in (GATHER, SEGMENT):
            return isinstance(node.attrs.by, Src | Dst) and (node.op is GATHER or is_sum(node))
        if node.op is MUL:
            return not all(carried)
        return node.op in (DENSE, DIV) and carried == [True, False]

    def _is_activation(self, node: Node) -> bool:
        return node.op.pointwise and all(arg in self.data or arg in self.numbers for arg in node.args)

    def _activation_input(self, top: Node) -> Node:
        """The one value of which `top` is a pointwise function."""
        if not self._is_activation(top):
            raise self._fault(top, self._objection(top))
        if top.type.rows != NODES:
            raise self._fault(top, "applies a function to each message, and M X is linear")
        inside, inputs, pending = {top}, set(), [top]
        while pending:
            for arg in pending.pop().args:
                if arg in self.data and arg not in inside:
                    inside.add(arg)
                    if self._is_activation(arg):
                        pending.append(arg)
                    else:
                        inputs.add(arg)
        if len(inputs) > 1:
            join = next(node for node in topological([top], inputs) if len(self.data.intersection(node.args)) > 1)
            mixes = any(arg.op in _MIXING for arg in inputs)
            raise self._fault(join, _MIXES if mixes else "joins two branches, and a GCNN is a single chain")
        return inputs.pop()

    def _objection(self, node: Node) -> str:
        if node.op.pointwise:
            other = next(arg for arg in node.args if arg not in self.numbers and arg not in self.data)
            if other not in self.varying:
                return _UNEVEN
            return f"reads {_reading(other)} in σ, which may depend on its argument alone"
        if isinstance(map_of(node), Included):
            return "treats types of nodes differently, and a GCNN has one W for all"
        if node.op is TOTAL or map_of(node) == MEMBERSHIP:
            return "pools over rows"
        if node.op is SEGMENT:
            return "takes a maximum over neighbours, and M X is a sum"
        if node.op is DENSE:
            return "multiplies by a matrix that depends on the data"
        return _MIXES if node.op in _MIXING else "rearranges features"

    def _check_run(self, run: list[Node]) -> None:
        """Products on the left commute with those on the right, so any order of as many Ms as Ws is a chain."""
        first = len(self.matrices)
        early: list[Node] = []
        for step in run:
            if step.op is DENSE:
                self._add_weight(step)
            elif step.op is GATHER:
                self._add_matrix(step, early)
                early = []
            elif step.op is SEGMENT:
                if step.attrs.by == self.matrices[-1].source:
                    raise self._fault(step, "sends each node's value back to itself, not along an edge")
            elif self._factor(step) in self.numbers:
                continue  # a constant factor belongs to σ
            elif self._factor(step) not in self.varying:
                raise self._fault(step, _UNEVEN)
            elif len(self.matrices) > first:
                self._add_factor(step, _other_end(self.matrices[-1].source))
            else:
                early.append(step)
        if early:
            raise self._fault(early[0], f"reads {_reading(self._factor(early[0]))} outside any M")
        products, matrices = [step for step in run if step.op is DENSE], self.matrices[first:]
        if len(products) > len(matrices):
            raise self._fault(products[len(matrices)], "multiplies by a W with no M to go with it")
        if len(matrices) > len(products):
            raise self._fault(matrices[len(products)].node, "multiplies by an M with no W to go with it")

    def _add_weight(self, step: Node) -> None:
        weight = step.args[1].args[0] if step.args[1].op is TRANSPOSE else step.args[1]
        if role_of(weight) != "param":
            raise self._fault(step, f"computes its W from {_reading(weight)}, so W is not its own parameter")
        if (path := name_of(weight)) in self.weights:
            raise self._fault(step, f"shares `{path}` with an earlier layer, so its W is not its own")
        self.weights.add(path)

    def _add_matrix(self, step: Node, early: list[Node]) -> None:
        source = step.attrs.by
        if (relation := source.domain.relation) != "A":
            raise self._fault(step, f"follows the edges of `{relation}`, and M is made from A alone")
        self.matrices.append(_Matrix(source, step))
        for scaling in early:
            self._add_factor(scaling, source)

    def _add_factor(self, step: Node, end: IndexMap) -> None:
        """Enters a scaling of the edges, or of the nodes at one `end`, in the latest M."""
        factor = self._factor(step)
        if factor in self.foreign:
            raise self._fault(step, f"scales by {_reading(factor)}, but M is made from A alone and σ reads nothing")
        if (scalar := row_scalar(factor)) is None:
            raise self._fault(step, "scales each feature differently, which no M does")
        on_edges = gather(end, scalar) if scalar.type.rows == NODES else scalar
        self.matrices[-1].factors[on_edges, -1 if step.op is DIV else 1] += 1

    def _factor(self, step: Node) -> Node:
        return next(arg for arg in step.args if arg not in self.data)

    def _fault(self, node: Node, objection: str) -> _NoChain:
        return _NoChain(f"{box_of(self.network, node)} {objection}")


def _alike_in_all_features(constants: Iterable[Node]) -> set[Node]:
    """Of constants in topological order, those that are one number throughout."""
    found: set[Node] = set()
    for node in constants:
        is_even = found.issuperset(node.args) and (node.op is not CONCAT or len(set(node.args)) == 1)
        if is_even or product(node.type.shape) == 1:
            found.add(node)
    return found


def _other_end(end: IndexMap) -> IndexMap:
    return (Dst if isinstance(end, Src) else Src)(end.domain, end.codomain)


def _is_foreign(node: Node) -> bool:
    """Whether this brings in anything but A and constants."""
    if node.op in (GATHER, SEGMENT):
        return node.attrs.by.domain.relation not in ("", "A")
    return node.op is NOISE or (node.op is INPUT and (role_of(node), name_of(node)) != ("weights", "A"))


def _reading(node: Node) -> str:
    """In words, the most telling thing that a value is made from."""
    order = topological([node])
    source = next(filter(_is_foreign, order), None)
    if source is None:
        return "A" if any(part.op in (INPUT, SEGMENT, TOTAL) for part in order) else "constants"
    if source.op is not INPUT:
        return "noise" if source.op is NOISE else f"the context `{source.attrs.by.domain.relation}`"
    kind = {"param": "parameter", "state": "state"}.get(source.attrs.role, "context")
    return f"the {kind} `{name_of(source)}`"
