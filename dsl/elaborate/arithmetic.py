"""Operators and pointwise functions: computed when compiling if they can be, and made into IR otherwise."""

import math
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

from ...ir.build import pointwise
from ...ir.leaves import constant, constant_of, size_value
from ...ir.nodes import Node
from ...ir.sizes import Polynomial, Size, product, substitute, symbol, symbols_of, terms_of
from ...ir.types import SCALAR
from ..syntax import limits
from ..syntax.diagnostics import fault
from ..syntax.source import Span
from .boxes import Wire
from .elaboration import Elaboration
from .solving import Solved, quotient
from .values import UNKNOWN, Value, wrong_kind

STAND_IN_COUNT = 2
_COMPARISONS: dict[str, Callable[..., Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_RING: dict[str, Callable[..., Any]] = {"+": operator.add, "-": operator.sub, "*": operator.mul, "neg": operator.neg}
_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    **_COMPARISONS,
    **_RING,
    **{name: getattr(math, name) for name in ("exp", "log", "sqrt", "floor")},
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": lambda a, b: a**b if isinstance(a, int) and isinstance(b, int) and 0 <= b <= 64 else math.pow(a, b),
    "and": lambda a, b: bool(a and b),
    "or": lambda a, b: bool(a or b),
    "not": operator.not_,
    "abs": abs,
    "maximum": max,
    "minimum": min,
    "detach": lambda a: a,
}
_PRIMITIVES = {"+": "add", "-": "sub", "*": "mul", "/": "div", "//": "floor_div", "%": "mod", "**": "pow"}
_PRIMITIVES |= {"<": "less", "<=": "less_equal", "==": "equal", "!=": "not_equal"}
_DERIVED: dict[str, Callable[..., Node]] = {
    ">": lambda a, b: pointwise("less", b, a),
    ">=": lambda a, b: pointwise("less_equal", b, a),
    "and": lambda a, b: pointwise("where", a, pointwise("not_equal", b, 0), 0),
    "or": lambda a, b: pointwise("where", a, 1, pointwise("not_equal", b, 0)),
    "not": lambda a: pointwise("equal", a, 0),
}


def on_nodes(name: str, *operands: Node) -> Node:
    return _DERIVED[name](*operands) if name in _DERIVED else pointwise(_PRIMITIVES.get(name, name), *operands)


def on_numbers(run: Elaboration, name: str, operands: Sequence[Value], span: Span) -> Value:
    if name == "where" and not isinstance(operands[0], Node):
        return operands[1] if as_truth(run, operands[0], span) else operands[2]
    if name in _ON_NUMBERS and all(isinstance(operand, int | float) for operand in operands):
        return _computed(name, operands, span)
    if all(isinstance(operand, int | Polynomial) for operand in operands):
        result = _on_sizes(run, name, operands)
        if result is not None:
            return _bounded(result, span)
    if name in (*_COMPARISONS, "maximum", "minimum"):
        run.turning_points.update(int(x) for x in operands if isinstance(x, int | float) and math.isfinite(x))
    return folded(on_nodes(name, *map(scalar, operands)))


def scalar(number: Value) -> Node:
    if isinstance(number, Node):
        return number
    return size_value(number) if isinstance(number, Polynomial) else constant(number)


def folded(value: Value) -> Value:
    """A scalar that turns out to be a constant, as a number."""
    node = value.value if isinstance(value, Wire) else value
    number = constant_of(node) if isinstance(node, Node) and node.type == SCALAR else None
    return value if number is None else number


def as_size(run: Elaboration, value: Value, span: Span, least: int = 1) -> Value:
    """`value`, which must be a whole number or a size."""
    value = folded(value)
    if value is UNKNOWN or isinstance(value, Polynomial):
        return value
    if type(value) is not int:
        run.guessed |= isinstance(value, Node)
        hint = "`//` divides whole numbers, and `floor` makes one" if isinstance(value, float | Node) else ""
        raise wrong_kind("a whole number", value, span, hint=hint)
    if value < least:
        raise fault(f"expected a whole number of at least {least}, but this is {value}", span)
    return value


def as_count(run: Elaboration, value: Value, span: Span, least: int = 0) -> Value:
    """A whole number that must be known. If it hangs on an unbound dim, checking goes on with a stand-in."""
    count = as_size(run, value, span, least)
    if isinstance(count, Polynomial):
        if names := [name for name in re.findall(r"[\w']+", str(count)) if name in run.unbound]:
            raise Solved(names[0], STAND_IN_COUNT, is_made_up=True)
        raise fault(f"the count {count} is not known here", span)
    return count


def as_range(run: Elaboration, ends: Sequence[Value], places: Sequence[Span]) -> Value:
    """The whole numbers from one end to the other. One that is too long to be used is cut short, but stays too long."""
    first, last = (as_count(run, *end, -limits.WHOLE_NUMBER) for end in zip(ends, places, strict=True))
    return UNKNOWN if UNKNOWN in (first, last) else range(first, min(last, first + limits.BOXES) + 1)


def as_truth(run: Elaboration, value: Value, span: Span) -> Value:
    value = folded(value)
    if isinstance(value, Polynomial):
        return compared(run, "!=", value, 0)
    if isinstance(value, int | float):
        return bool(value)
    if value is UNKNOWN:
        return value
    run.guessed |= isinstance(value, Node)
    hint = "`if` chooses when compiling; `where(condition, a, b)` chooses when running" * isinstance(value, Wire)
    raise wrong_kind("true or false", value, span, hint=hint)


def compared(run: Elaboration, sign: str, a: Size, b: Size) -> bool:
    """Where the answer hangs on unbound dims, it is a guess: they are taken to be large, and unlike each other."""
    gap, holds = a - b, _COMPARISONS[sign]
    names = symbols_of(gap)
    answer = holds(substitute(gap, {name: 1_000_003 + 1009 * i for i, name in enumerate(names)}), 0)
    at_zero = substitute(gap, dict.fromkeys(names, 0))
    keeps_its_sign = len({factor > 0 for _, factor in terms_of(gap)}) == 1 and "(" not in "".join(names)
    if names and not (keeps_its_sign and holds(at_zero, 0) == answer):
        run.guessed = True
        slopes = ((factor, len(dims)) for dims, factor in terms_of(gap) if dims)
        assert isinstance(at_zero, int)
        run.turning_points.update(round(abs(at_zero / factor) ** (1 / power)) for factor, power in slopes)
    return answer


def _computed(name: str, operands: Sequence[Value], span: Span) -> Value:
    try:
        result = _ON_NUMBERS[name](*operands)
    except ZeroDivisionError:
        raise fault("division by zero", span) from None
    except OverflowError:
        raise fault("this number is too large", span) from None
    except ValueError:
        raise fault(f"`{name}` of {' and '.join(map(str, operands))} is not a real number", span) from None
    if isinstance(result, float) and not math.isfinite(result) and all(map(math.isfinite, operands)):
        raise fault("this number is too large", span)
    return _bounded(result, span) if isinstance(result, int) else result


def _bounded(size: Size, span: Span) -> Size:
    terms = terms_of(size)
    if any(abs(factor) >= limits.WHOLE_NUMBER for _, factor in terms):
        raise fault("this number is too large", span)
    if max(len(terms), *(len("".join(names)) // 16 for names, _ in terms), len(terms[0][0])) > limits.SIZE_TERMS:
        raise fault("this size is too intricate", span, hint="give its dims values")
    return size


def _on_sizes(run: Elaboration, name: str, operands: Sequence[Size]) -> Value:
    """The result if it is a size or a truth value, and otherwise None."""
    if name in _RING:
        return _RING[name](*operands)
    if len(operands) != 2:
        return None
    a, b = operands
    if name in _COMPARISONS:
        return compared(run, name, a, b)
    if name == "**" and isinstance(b, int) and 0 <= b <= 2:
        return product([a] * b)
    if name in ("//", "%") and b != 0:
        if (exact := quotient(a, b)) is not None:
            return exact if name == "//" else 0
        run.guessed = True
        run.turning_points.update([abs(b), 2 * abs(b)] if isinstance(b, int) else [])
        return symbol(f"({_bracketed(a)} {name} {_bracketed(b)})")
    return None


def _bracketed(size: Size) -> str:
    return f"({size})" if " " in str(size) else str(size)
