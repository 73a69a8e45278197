"""Seeded random well-typed programs over all the built-ins, as source text."""

import random

WIDTHS = (1, 2, 3, 5, 8)

# Each takes node values to node values of the same width, and stays finite.
LAYERS = {
    "wave": "return sin(x) + 0.5 * cos(x * x)",
    "squash": "return erf(x) * exp(-abs(x)) + log(1 + softplus(x)) - sqrt(1 + x ** 2)",
    "clamp": "return where(x > 0.3 and x < 2, minimum(x, 1.1), maximum(x, -0.7) / 3) + floor(x) / 8",
    "centre": "return x - expand(max(x)) + expand(sum(x)) / k",
    "rotate": "y = concat(x, x)\n  return slice[1, k + 1](y)",
    "gram": "y = expand(tanh(x))\n  return (y @ transpose(y)) @ x / k",
    "spread": "return tanh(A @ x)",
    "back": "return tanh(reverse(loops(A)) @ x)",
    "strongest": "return max_in(A, weights(A) * src(A, x))",
    "gated": "return sum_in(A, sigmoid(dst(A, x) - src(A, x)) * tanh(src(A, x)))",
    "learned": "w = tanh(sum(src(A, x) * dst(A, x)))\n  return reweight(A, w) @ tanh(x)",
    "padded": "return mean_in(loops(A), pad_loops(A, src(A, x) * weights(A), x * 0.5))",
    "attend": "L = loops(A)\n  return sum_in(L, softmax_in(L, src(L, x) * dst(L, tanh(x))) * src(L, x))",
}
# These see beyond any number of hops.
GLOBAL_LAYERS = {
    "pooled": "return x + tanh(unpool(pool_sum(x) - pool_max(x)))",
    "totalled": "return x * tanh(rows_sum(x))",
}
PRELUDE = "".join(
    f"layer {name}(x : [n, k]) -> [n, k] {{\n  {body}\n}}\n" for name, body in (LAYERS | GLOBAL_LAYERS).items()
)
SIZED = ("weight", "linear", "sage", "graph_conv", "gcnn_layer")
PLAIN = ("id", "relu", "tanh", "elu", "softmax", "l2_normalize", *LAYERS)


class Generator:
    """Diagrams from node values to node values, for use after `PRELUDE`. Any edge weights will do."""

    def __init__(self, seed, noisy=False, local=False):
        self.random = random.Random(seed)
        self.plain = (*PLAIN, *(() if local else GLOBAL_LAYERS), *(("dropout[0.3]", "batch_norm") if noisy else ()))
        self.labels = 0

    def width(self):
        return self.random.choice(WIDTHS)

    def diagram(self, k, l, depth=2):
        """An expression of the type `[n, k] -> [n, l]`, which needs no brackets around it."""
        forms = [self._series, self._series, self._branches, self._joined, self._labelled, self._under, self._cell]
        form = self.random.choice([*forms, self._repeated] if k == l else forms) if depth else self._box
        return f"({form(k, l, depth - 1)})"

    def _box(self, k, l, depth):
        plain, sized = self.random.choice(self.plain), f"{self.random.choice(SIZED)}[{l}]"
        return plain if k == l and self.random.random() < 0.7 else self.random.choice([sized, f"{plain} ; {sized}"])

    def _series(self, k, l, depth):
        middle = self.random.choice([k, l, self.width()])
        return f"{self.diagram(k, middle, depth)} ; {self.diagram(middle, l, depth)}"

    def _branches(self, k, l, depth):
        join = self.random.choice(["add", "mul ; tanh", "swap ; id | discard"])
        return f"copy ; {self.diagram(k, l, depth)} | {self.diagram(k, l, depth)} ; {join}"

    def _joined(self, k, l, depth):
        return f"copy ; id | {self.diagram(k, self.width(), depth)} ; concat ; weight[{l}]"

    def _labelled(self, k, l, depth):
        return f"{self.diagram(k, l, depth)} as {self._label()}"

    def _repeated(self, k, l, depth):
        label = self.random.choice(["", f" as shared {self._label()}"])
        return f"({self.diagram(k, k, depth)} ; tanh){label} ^ {self.random.randint(0, 2)}"

    def _under(self, k, l, depth):
        adjacency = self.random.choice(["loops(A)", "reverse(A)", "reweight(A, tanh(weights(A)))"])
        return f"{self.diagram(k, l, depth)} under {adjacency}"

    def _cell(self, k, l, depth):
        reparam = self.random.choice(["low_rank[2]", "nonnegative", "weight_norm", "{ W = 2 * tanh(W) }"])
        return f"{self.diagram(k, k, depth)} ; linear[{l}] with {reparam}"

    def _label(self):
        self.labels += 1
        return f"part{self.labels}"


def program_text(k, **diagrams):
    """A program with these diagrams, each of which takes `[n, k]`."""
    lines = (f"diagram {name} : [n, {k}] -> [n, l] = {expression}\n" for name, expression in diagrams.items())
    return PRELUDE + "".join(lines)


def random_program(seed, depth=2, noisy=False, local=False):
    """A program whose `main` takes node values to node values, with every size bound."""
    generator = Generator(seed, noisy, local)
    k, l = generator.width(), generator.width()
    return program_text(k, main=generator.diagram(k, l, depth))
