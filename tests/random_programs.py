"""Seeded random networks, built straight in the IR, that between them use every primitive on every row axis."""

import numpy as np
from oracle import random_graph, random_typed_graph

from paralang.ir import computed
from paralang.ir.build import Adjacency, expand, matmul, pointwise, reduce_last
from paralang.ir.features import CONCAT, TRANSPOSE, reshape, slice_last
from paralang.ir.leaves import constant, leaf, noise
from paralang.ir.network import Network, Variable
from paralang.ir.rows import TOTAL, gather, segment
from paralang.ir.schema import EdgeType, Schema, join, only, part_of_A, widened
from paralang.ir.types import GRAPHS, MEMBERSHIP, NODES, Edges, Included, NodeType, Type

WIDTHS = (1, 2, 7, 16, 24, 40, 100)
SMOOTH = ("tanh", "erf", "sin", "cos", "softplus", "neg", "abs")
SCHEMA = Schema(("p", "q", "r"), (EdgeType("q", "qp", "p"), EdgeType("p", "pr", "r"), EdgeType("p", "pp", "p")))


def graph_with_contexts(rng, nodes=23, edges=70, graphs=2, typed=False):
    if typed:
        graph = random_typed_graph(rng, SCHEMA, nodes // 3 + 1, edges // 4, graphs=graphs)
        nodes = graph.nodes // graphs
    else:
        graph = random_graph(rng, nodes, edges, graphs=graphs)
    other = random_graph(rng, nodes, edges // 2, graphs=graphs)
    return graph.with_context(B=other, bond=rng.normal(size=(graph.edges, 3)).astype(np.float32))


def random_network(seed, steps=6, widths=WIDTHS, features=None, result=None, typed=False, computing=False):
    bases = (*[_ComputingBuilder] * computing, _TypedBuilder if typed else _Builder)
    builder = type("Builder", bases, {})(np.random.default_rng(seed), widths)
    x = leaf("data", "x", Type(NODES, (features or builder.width(),)))
    builder.seen.append(x)
    for _ in range(steps):
        builder.seen.append(builder.choose(builder.node_steps)(builder.seen[-1]))
    y = builder.seen[-1]
    endings = {
        "nodes": lambda: y,
        "graphs": lambda: segment("sum", MEMBERSHIP, y),
        "edges": lambda: builder.messages(builder.adjacency(), y),
        "total": lambda: TOTAL(y),
    }
    endings |= {"type": lambda: only(builder.type(), y)} if typed else {}
    output = endings[result or builder.choose(list(endings))]()
    return Network((x,), (output,), builder.params, schema=SCHEMA if typed else Schema())


class _Builder:
    def __init__(self, rng, widths):
        self.rng, self.widths, self.params, self.seen, self.coins = rng, widths, {}, [], 0
        self.row_steps = [self.product, self.activation, self.dropout, self.normalise, self.rearrange]
        self.node_steps = [*self.row_steps, self.combine, self.propagate, self.aggregate, self.attend, self.pool]

    def choose(self, options):
        return options[self.rng.integers(len(options))]

    def width(self):
        return self.choose(self.widths)

    def param(self, *shape, rows=None):
        name, type_ = f"p{len(self.params)}", Type(rows, shape)
        self.params[name] = Variable(leaf("param", name, type_), noise(name, type_))
        return self.params[name].value

    def weight(self, k, l):
        def with_unit_columns():
            raw = self.param(l, k)
            return TRANSPOSE(pointwise("div", raw, expand(pointwise("sqrt", reduce_last("sum", self.positive(raw))))))

        plain = [lambda: self.param(k, l)] * 4
        return self.choose(
            [
                *plain,
                with_unit_columns,
                lambda: matmul(self.param(k, 2), self.param(2, l)),
                lambda: pointwise("mul", pointwise("add", self.param(k, l), self.param(l)), self.param()),
                lambda: slice_last(CONCAT(self.param(k, l), self.param(k, 2)), 1, l + 1),
            ]
        )()

    def positive(self, x):
        return pointwise("add", pointwise("mul", x, x), 0.5)

    def product(self, x, l=None):
        k = x.type.width
        return pointwise("div", matmul(x, self.weight(k, l or self.width())), k**0.5)

    def activation(self, x):
        x = pointwise("add", x, self.param(x.type.width)) if self.rng.random() < 0.7 else x
        return self.choose(
            [
                lambda: pointwise(self.choose(SMOOTH), x),
                lambda: pointwise("where", pointwise("less_equal", x, 0), 0, x),
                lambda: pointwise("where", pointwise("less", 0.3, x), pointwise("log", x), pointwise("floor", x)),
                lambda: pointwise("minimum", pointwise("maximum", pointwise("atan2", x, 0.5), -1), self.param()),
                lambda: pointwise(
                    "pow", self.positive(pointwise("tanh", x)), self.choose([-0.5, 1.3, 2, self.param()])
                ),
                lambda: pointwise("add", pointwise("mod", x, 0.7), pointwise("floor_div", x, -3)),
                lambda: pointwise("mul", pointwise("not_equal", x, 0), pointwise("add", x, pointwise("detach", x))),
            ]
        )()

    def dropout(self, x):
        self.coins += 1
        kept = pointwise("less_equal", 0.3, noise(f"coin {self.coins}", x.type))
        return pointwise("where", kept, pointwise("mul", x, 1 / 0.7), 0)

    def normalise(self, x):
        if self.rng.random() < 0.5:
            return pointwise("div", x, pointwise("maximum", reduce_last("sum", pointwise("abs", x)), 1e-3))
        raised = pointwise("exp", pointwise("sub", x, reduce_last("max", x)))
        return pointwise("div", raised, reduce_last("sum", raised))

    def rearrange(self, x):
        k = x.type.width
        if k % 2:
            return slice_last(CONCAT(x, pointwise("sin", x)), 1, k + 1)
        halves = reshape(x, (2, k // 2))
        return self.choose(
            [
                lambda: reshape(TRANSPOSE(halves), (k,)),
                lambda: reshape(matmul(halves, self.param(k // 2, 3)), (6,)),
                lambda: matmul(pointwise("tanh", slice_last(x, 0, 2)), halves),
            ]
        )()

    def combine(self, x):
        other = self.choose(self.seen)
        if self.rng.random() < 0.3:
            return self.product(CONCAT(x, other))
        if self.rng.random() < 0.2:
            other = self.param(x.type.width, rows=NODES)
        other = other if other.type == x.type else self.product(other, x.type.width)
        return pointwise(self.choose(["add", "sub", "mul"]), x, pointwise("tanh", other))

    def adjacency(self):
        matrix = Adjacency.declared(self.choose("AAAB"))
        if self.rng.random() < 0.2:
            matrix = matrix.reweight(pointwise("mul", matrix.weights, self.param(rows=matrix.axis)))
        matrix = matrix.loops() if self.rng.random() < 0.5 else matrix
        return matrix.reverse() if self.rng.random() < 0.2 else matrix

    def propagate(self, x):
        matrix = self.adjacency()
        degree = segment("sum", matrix.dst, self.positive(matrix.weights))
        matrix = matrix.reweight(pointwise("div", matrix.weights, gather(matrix.dst, degree)))
        return self.choose([lambda: self.product(matrix.times(x)), lambda: matrix.times(self.product(x))])()

    def messages(self, matrix, x):
        source, target = gather(matrix.src, x), gather(matrix.dst, x)
        parts = [source, pointwise("sub", source, target)]
        if matrix.relation == "A":
            bond = leaf("context", "bond", Type(Edges("A"), (3,)))
            filled = Adjacency.declared("A").pad_loops(bond, self.product(x, 3)) if matrix.looped else bond
            parts.append(filled)
        message = self.choose([lambda: source, lambda: self.product(CONCAT(*parts)), lambda: parts[1]])()
        for _ in range(self.rng.integers(3)):
            message = self.choose(self.row_steps)(message)
        return message

    def aggregate(self, x):
        matrix = self.adjacency()
        message = self.messages(matrix, pointwise("tanh", x))
        # Values that differ by rounding alone would make a tie in one precision and none in another.
        if self.rng.random() < 0.4:
            return segment("max", matrix.dst, pointwise("add", message, self.jitter(message)))
        return pointwise("mul", segment("sum", matrix.dst, message), 0.3)

    def jitter(self, x):
        self.coins += 1
        return noise(f"jitter {self.coins}", x.type)

    def attend(self, x):
        matrix, heads, width = self.adjacency(), self.choose([1, 2, 4]), self.choose(self.widths[:4])
        z = reshape(self.product(x, heads * width), (heads, width))
        ends = [
            gather(by, reduce_last("sum", pointwise("mul", z, self.param(heads, width))))
            for by in (matrix.src, matrix.dst)
        ]
        score = pointwise("tanh", pointwise("add", *ends))
        raised = pointwise(
            "exp", pointwise("sub", score, gather(matrix.dst, segment("max", matrix.dst, pointwise("detach", score))))
        )
        alpha = self.dropout(pointwise("div", raised, gather(matrix.dst, segment("sum", matrix.dst, raised))))
        return reshape(
            segment("sum", matrix.dst, pointwise("mul", expand(alpha), gather(matrix.src, z))), (heads * width,)
        )

    def pool(self, x):
        if self.rng.random() < 0.4:
            rows = pointwise("maximum", TOTAL(constant(1, Type(NODES))), 1)
            return pointwise("sub", x, pointwise("div", TOTAL(pointwise("tanh", x)), rows))
        pooled = segment(self.choose(["sum", "max"]), MEMBERSHIP, pointwise("add", x, self.jitter(x)))
        assert pooled.rows == GRAPHS
        return pointwise("add", x, gather(MEMBERSHIP, pointwise("sin", self.product(pooled, x.type.width))))


class _TypedBuilder(_Builder):
    def __init__(self, rng, widths):
        super().__init__(rng, widths)
        self.node_steps += [self.by_type, self.by_relation, self.along] * 2
        self.part = None

    def type(self):
        return NodeType(self.choose(SCHEMA.types))

    def by_type(self, x):
        width, names = self.width(), self.rng.permutation(SCHEMA.types)[: self.choose([2, 3, 3])]
        parts = [only(NodeType(str(name)), x) for name in names]
        parts = [self.product(self.choose(self.row_steps)(part), width) for part in parts]
        return join(*parts[1:], pointwise("add", parts[0], self.param(width, rows=parts[0].rows)))

    def by_relation(self, x):
        width, total = self.width(), 0
        for relation in (self.choose(SCHEMA.relations) for _ in range(2)):
            self.part = Edges(part_of_A([relation.name]))
            y = self.product(self.choose([self.propagate, self.aggregate, self.attend])(x), width)
            total = pointwise("add", total, widened(only(NodeType(self.choose(relation[::2])), y)))
        self.part = None
        return total

    def along(self, x):
        source, name, target = self.choose(SCHEMA.relations)
        matrix = Adjacency.declared(name, NodeType(target), NodeType(source))
        matrix = matrix.reverse() if self.rng.random() < 0.5 else matrix
        return pointwise("add", x, join(pointwise("tanh", matrix.times(only(matrix.source, x)))))

    def adjacency(self):
        if self.part is None:
            return super().adjacency()
        weights = Adjacency.declared("A").weights
        weights = pointwise("mul", weights, self.param(rows=weights.rows)) if self.rng.random() < 0.3 else weights
        matrix = Adjacency(self.part.relation, gather(Included(self.part, weights.rows), weights))
        matrix = matrix.loops() if self.rng.random() < 0.5 else matrix
        return matrix.reverse() if self.rng.random() < 0.2 else matrix


class _ComputingBuilder(_Builder):
    """Its relations, orders and indices are computed from the values that it has seen."""

    def __init__(self, rng, widths):
        super().__init__(rng, widths)
        self.node_steps += [self.propagate, self.aggregate, self.attend, self.ranked, self.shuffled, self.looked_up]

    def draw(self, type_):
        return self.jitter(constant(0, type_))

    def untied(self, x):
        return pointwise("add", pointwise("tanh", x), self.jitter(x))

    def points(self):
        x = self.choose(self.seen)
        return self.choose([lambda: self.seen[0], lambda: self.untied(x), lambda: self.untied(self.product(x, 2))])()

    def adjacency(self):
        matrix = self.choose(
            [
                super().adjacency,
                computed.complete,
                lambda: computed.nearby("knn", self.choose([1, 4]), self.points()),
                lambda: computed.nearby("radius", 0.9, self.points()),
            ]
        )()
        for _ in range(self.rng.integers(3)):
            matrix = self.choose([self.selection, self.selection, self.resampled, self.looped, Adjacency.reverse])(
                matrix
            )
        return matrix

    def selection(self, matrix):
        score = reduce_last("max", gather(matrix.src, self.untied(self.choose(self.seen))))
        return computed.select(matrix, pointwise("less", computed.rank(matrix.dst, score), 3))

    def resampled(self, matrix):
        return computed.resample(matrix, self.draw)

    def looped(self, matrix):
        return matrix if matrix.drawn else matrix.loops()

    def ranked(self, x):
        return pointwise("mul", x, pointwise("cos", computed.rank(MEMBERSHIP, self.untied(x))))

    def shuffled(self, x):
        return pointwise("add", x, computed.shuffle(x, self.draw))

    def looked_up(self, x):
        index = pointwise("floor", pointwise("add", self.untied(reduce_last("max", x)), 1))
        return pointwise("mul", x, computed.lookup(self.param(4, x.type.width), index))
