"""The words in a picture."""

import textwrap
from collections.abc import Sequence

from paralang.dsl.boxes import Box, Port, WireType
from paralang.ir.leaves import SIZE, constant_of
from paralang.ir.nodes import Node
from paralang.ir.sizes import Size, product, terms_of
from paralang.ir.types import Type

LONGEST_LINE = 22
MOST_LISTED = 4
_SIGNS = {"*": "×", "-": "−", "/": "÷", "<=": "≤", ">=": "≥", "!=": "≠", "add": "+", "mul": "×"}


def type_text(type_: WireType) -> str:
    if not isinstance(type_, Type):
        return "n × n"
    axes = [str(type_.rows)] if type_.rows else []
    return " × ".join([*axes, *map(_size_text, type_.shape)]) or "scalar"


def _size_text(size: Size) -> str:
    text = str(size).replace(" * ", "·").replace(" - ", " − ")
    return f"({text})" if len(terms_of(size)) > 1 else text


def title(box: Box, with_settings: bool = True) -> str:
    """A box's name with its settings, unless they are long."""
    name, bracket, _ = box.title.partition("[")
    if bracket and name.isidentifier() and not (with_settings and len(box.title) <= LONGEST_LINE):
        return f"{name}[…]"
    return _SIGNS.get(box.title, box.title)


def wrapped(expression: str) -> tuple[str, ...]:
    words = " ".join(expression.strip("{}").split())
    return tuple(textwrap.wrap(words, LONGEST_LINE + 6, max_lines=3, placeholder=" …", break_long_words=False)) or ("",)


def call_lines(call: str) -> tuple[str, ...]:
    """`adam[rate = 0.01, decay = 0]` with a line for each setting."""
    name, _, settings = call.removesuffix("]").partition("[")
    return (name, *(line for setting in settings.split(", ") if setting for line in wrapped(setting)))


def literal(value: object) -> str:
    """A value that no box computes: a number or a size."""
    if not isinstance(value, Node):
        return "…"
    if (number := constant_of(value)) is not None:
        return f"{number:.4g}".replace("-", "−")
    return _size_text(value.attrs[0]) if value.op is SIZE else "…"


def parameter_lines(ports: Sequence[Port]) -> tuple[str, ...]:
    """A parameter's path and shape, or a list of those that share one wire."""
    if len(ports) == 1:
        return (*_path_lines(ports[0].path), type_text(ports[0].type))
    prefix = ports[0].path
    while prefix and not all(port.path.startswith(prefix + ".") for port in ports):
        prefix = prefix.rpartition(".")[0]
    heading = _path_lines(prefix) if prefix else []
    if len(ports) > MOST_LISTED:
        return (*heading, f"{len(ports)} arrays", count_text(ports))
    return (*heading, *(f"{port.path.removeprefix(prefix + '.')} : {type_text(port.type)}" for port in ports))


def _path_lines(path: str) -> list[str]:
    lines: list[str] = []
    for segment in path.split("."):
        if not lines or len(lines[-1]) + len(segment) >= LONGEST_LINE - 4 and len(segment) > 2:
            lines.append(f".{segment}" if lines else segment)
        else:
            lines[-1] += f".{segment}"
    return lines


def count_text(ports: Sequence[Port]) -> str:
    counts: dict[str, Size] = {}
    for type_ in dict(ports).values():
        each = f" for each row of {type_.rows}" if type_.rows else ""
        counts[each] = counts.get(each, 0) + product(type_.shape)
    texts = (
        f"{count:,} parameter{'s' * (count != 1)}{each}"
        if isinstance(count, int)
        else f"{str(count).replace(' * ', '·')} parameters{each}"
        for each, count in counts.items()
    )
    return " and ".join(texts) or "0 parameters"


def tooltip(box: Box, ports: Sequence[Port] | None = None) -> str:
    span = box.span
    place = f"{'library ' * span.source.is_library}line {span.line}: {span.whole_line.strip()[:200]}"
    return f"{place}\n{count_text(box.params if ports is None else ports)}"
