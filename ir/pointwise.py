"""The primitives that act on each number alone. All operands have the result's type."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .leaves import constant, constant_of
from .nodes import Node, Primitive
from .types import IllTyped, Type

Times = Callable[[Node, Node], Node]
POINTWISE: dict[str, Primitive] = {}


def _pointwise(
    name: str,
    function: Callable[..., Any],
    reverse: Callable[..., Sequence[Node | None]] | None = None,
    identity: Callable[..., Node | None] = lambda *args: None,
) -> Primitive:
    """`reverse` takes `times`, the cotangent, the result and the operands. Without one, the derivative is 0."""

    def infer(attrs: tuple[Any, ...], first: Type, *others: Type) -> Type:
        if any(other != first for other in others):
            raise IllTyped(f"`{name}` needs operands of one type, not {', '.join(map(str, (first, *others)))}")
        return first

    def fold(attrs: tuple[Any, ...], type_: Type, *args: Node) -> Node | None:
        values = [constant_of(arg) for arg in args]
        if None in values:
            return identity(*args)
        with np.errstate(all="ignore"):
            return constant(function(*map(np.float64, values)), type_)

    POINTWISE[name] = Primitive(
        name,
        infer,
        lambda world, node, *arrays: function(*arrays),
        (lambda node, g, times: reverse(times, g, node, *node.args)) if reverse else None,
        fold,
        pointwise=True,
    )
    return POINTWISE[name]


def like(node: Node, value: float) -> Node:
    return constant(value, node.type)


def unless_zero(g: Node, value: Node) -> Node:
    """`value`, but 0 where `g` is. Its derivative in `g` is wrong there, so reverse rules use the primitives below."""
    return WHERE(EQUAL(g, like(g, 0)), like(g, 0), value)


def _unless_zero(plain: Primitive, function: Callable[..., Any], reverse: Callable[..., list[Node]]) -> Primitive:
    """`plain` of a cotangent and a factor or divisor; but 0 where the cotangent is, even if that would be NaN."""

    def identity(g: Node, other: Node) -> Node | None:
        if (value := constant_of(g)) is not None:
            return plain(g, other) if value else g
        return plain(g, other) if 0 < abs(constant_of(other) or 0) < math.inf else None

    return _pointwise(f"{plain.name}_unless_zero", lambda g, x: np.where(g == 0, 0, function(g, x)), reverse, identity)


def _reverse_mul_unless_zero(times: Times, h: Node, y: Node, g: Node, factor: Node) -> list[Node]:
    """That of a product, also where `g` is 0, unless the zero hides an infinity or a NaN."""
    zero = like(g, 0)
    return [times(h, WHERE(g, factor, WHERE(SUB(factor, factor), zero, factor))), times(h, g)]


def _reverse_div_unless_zero(times: Times, h: Node, y: Node, g: Node, divisor: Node) -> list[Node]:
    zero = like(g, 0)
    share = DIV_UNLESS_ZERO(WHERE(g, h, WHERE(LESS(zero, ABS(divisor)), h, zero)), divisor)
    return [share, MUL_UNLESS_ZERO(share, NEG(y))]


def _right_unit(unit: float) -> Callable[[Node, Node], Node | None]:
    return lambda a, b: a if constant_of(b) == unit else None


def _unit(unit: float) -> Callable[[Node, Node], Node | None]:
    return lambda a, b: _right_unit(unit)(a, b) or _right_unit(unit)(b, a)


def _reverse_div(times: Times, g: Node, y: Node, a: Node, b: Node) -> list[Node]:
    if constant_of(b):
        return [DIV(g, b), like(g, 0)]
    share = DIV_UNLESS_ZERO(g, b)
    return [share, MUL_UNLESS_ZERO(share, NEG(y))]


def _reverse_pow(times: Times, g: Node, y: Node, a: Node, b: Node) -> list[Node]:
    by_base, by_exponent = MUL_UNLESS_ZERO(b, POW(a, SUB(b, like(b, 1)))), MUL_UNLESS_ZERO(y, LOG(a))
    return [MUL_UNLESS_ZERO(g, by_base), MUL_UNLESS_ZERO(g, by_exponent)]


def _reverse_extremum(times: Times, g: Node, y: Node, a: Node, b: Node) -> list[Node]:
    share = WHERE(EQUAL(a, b), MUL(g, like(g, 0.5)), g)
    return [WHERE(EQUAL(side, y), share, like(g, 0)) for side in (a, b)]


def _reverse_atan2(times: Times, g: Node, angle: Node, y: Node, x: Node) -> list[Node]:
    """At the origin the derivative is taken to be 0."""
    squared = ADD(MUL(x, x), MUL(y, y))
    divisor = WHERE(EQUAL(squared, like(g, 0)), like(g, 1), squared)
    return [times(g, DIV(x, divisor)), times(g, NEG(DIV(y, divisor)))]


def _choose(condition: Node, taken: Node, other: Node) -> Node | None:
    if (value := constant_of(condition)) is not None:
        return taken if value else other
    return taken if taken is other else None


def _slope_of_erf(x: Node) -> Node:
    return MUL(like(x, 2 / math.sqrt(math.pi)), EXP(NEG(MUL(x, x))))


def _sign(x: Node) -> Node:
    return SUB(LESS(like(x, 0), x), LESS(x, like(x, 0)))


ADD: Primitive = _pointwise("add", np.add, lambda times, g, y, a, b: [g, g], _unit(0))
SUB: Primitive = _pointwise("sub", np.subtract, lambda times, g, y, a, b: [g, NEG(g)], _right_unit(0))
MUL: Primitive = _pointwise("mul", np.multiply, lambda times, g, y, a, b: [times(g, b), times(g, a)], _unit(1))
DIV: Primitive = _pointwise("div", np.divide, _reverse_div, _right_unit(1))
MUL_UNLESS_ZERO: Primitive = _unless_zero(MUL, np.multiply, _reverse_mul_unless_zero)
DIV_UNLESS_ZERO: Primitive = _unless_zero(DIV, np.divide, _reverse_div_unless_zero)
UNLESS_ZERO = {MUL_UNLESS_ZERO: MUL, DIV_UNLESS_ZERO: DIV}
FLOOR_DIV = _pointwise("floor_div", np.floor_divide)
MOD = _pointwise("mod", np.mod, lambda times, g, y, a, b: [g, times(g, NEG(FLOOR_DIV(a, b)))])
POW: Primitive = _pointwise("pow", np.power, _reverse_pow, _right_unit(1))
NEG: Primitive = _pointwise("neg", np.negative, lambda times, g, y, x: [NEG(g)])
MAXIMUM = _pointwise("maximum", np.maximum, _reverse_extremum)
MINIMUM = _pointwise("minimum", np.minimum, _reverse_extremum)
LESS: Primitive = _pointwise("less", np.less)
LESS_EQUAL = _pointwise("less_equal", np.less_equal)
EQUAL: Primitive = _pointwise("equal", np.equal)
NOT_EQUAL = _pointwise("not_equal", np.not_equal)
WHERE: Primitive = _pointwise(
    "where",
    lambda condition, a, b: np.where(condition != 0, a, b),
    lambda times, g, y, condition, a, b: [None, WHERE(condition, g, like(g, 0)), WHERE(condition, like(g, 0), g)],
    _choose,
)
EXP: Primitive = _pointwise("exp", np.exp, lambda times, g, y, x: [times(g, y)])
LOG: Primitive = _pointwise("log", np.log, lambda times, g, y, x: [DIV_UNLESS_ZERO(g, x)])
SQRT = _pointwise("sqrt", np.sqrt, lambda times, g, y, x: [DIV_UNLESS_ZERO(g, ADD(y, y))])
TANH = _pointwise("tanh", np.tanh, lambda times, g, y, x: [times(g, SUB(like(y, 1), MUL(y, y)))])
ERF = _pointwise("erf", np.vectorize(math.erf, otypes=[float]), lambda times, g, y, x: [times(g, _slope_of_erf(x))])
SIN: Primitive = _pointwise("sin", np.sin, lambda times, g, y, x: [times(g, COS(x))])
COS: Primitive = _pointwise("cos", np.cos, lambda times, g, y, x: [times(g, NEG(SIN(x)))])
ATAN2 = _pointwise("atan2", np.arctan2, _reverse_atan2)
ABS: Primitive = _pointwise("abs", np.abs, lambda times, g, y, x: [times(g, _sign(x))])
SOFTPLUS = _pointwise("softplus", lambda x: np.logaddexp(x, 0), lambda times, g, y, x: [times(g, EXP(SUB(x, y)))])
FLOOR = _pointwise("floor", np.floor)
DETACH = _pointwise("detach", lambda x: x)
