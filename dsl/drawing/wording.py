"""The words in a picture."""

import re
import textwrap
from collections.abc import Sequence

from ...ir.leaves import SIZE, constant_of
from ...ir.nodes import Node
from ...ir.sizes import Size, product, terms_of
from ...ir.types import Type
from ..elaborate.boxes import Box, Port, WireType

LONGEST_LINE = 22
MOST_LISTED = 4
_NUMBER = re.compile(r"(?<![\w.])-?\d+(\.\d+)?(e[-+]?\d+)?")
_SIGNS = {"*": "×", "-": "−", "/": "÷", "<=": "≤", ">=": "≥", "!=": "≠", "add": "+", "mul": "×"}


def type_text(type_: WireType) -> str:
    if not isinstance(type_, Type):
        return f"{type_.target} × {type_.source}"
    axes = [str(type_.rows)] if type_.rows else []
    return " × ".join([*axes, *map(_size_text, type_.shape)]) or "scalar"


def _number_text(number: float) -> str:
    return f"{number:.{12 if number.is_integer() else 4}g}".replace("-", "−")


def _size_text(size: Size) -> str:
    text = str(size).replace(" * ", "·").replace(" - ", " − ")
    return f"({text})" if len(terms_of(size)) > 1 else text


def title(box: Box, with_settings: bool = True) -> str:
    """A box's name with its settings, unless they are long. The numbers that an operator takes are its settings."""
    name, bracket, _ = box.title.partition("[")
    if bracket and name.isidentifier():
        return box.title if with_settings and len(box.title) <= LONGEST_LINE else f"{name}[…]"
    if box.kind not in ("primitive", "wiring"):
        return box.title
    words = _NUMBER.sub(lambda number: _number_text(float(number[0])) if with_settings else "…", box.title)
    return " ".join(_SIGNS.get(word, word) for word in words.split())


def each_lines(box: Box, with_settings: bool) -> tuple[str, ...]:
    """The diagram that it repeats says the most, so a long one gets lines of its own."""
    name, _, inside = box.title.partition("[")
    return (
        (name, *_wrapped(inside[:-1]))
        if with_settings and len(box.title) > LONGEST_LINE
        else (title(box, with_settings),)
    )


def reparam_lines(box: Box, with_settings: bool) -> tuple[str, ...]:
    return _wrapped(title(box, with_settings).strip("{}"))


def under_lines(box: Box) -> tuple[str, ...]:
    one_line = f"under {box.title}"
    return (one_line,) if len(one_line) <= LONGEST_LINE else ("under", *_wrapped(box.title))


def optimiser_lines(box: Box) -> tuple[str, ...]:
    """The name, and a line for each setting: as it is written, if it is, for that shows the settings' names."""
    name = box.title.partition("[")[0]
    call = box.span.text if box.span.text.startswith(f"{name}[") else box.title
    settings = call.removeprefix(name)[1:-1].split(",")
    return (name, *(line for setting in settings for line in _wrapped(setting) if line))


def _wrapped(expression: str) -> tuple[str, ...]:
    words = " ".join(expression.split())
    return tuple(textwrap.wrap(words, 32, max_lines=3, placeholder=" …", break_long_words=False)) or ("",)


def literal(value: object) -> str:
    """A value that no box computes: a number or a size."""
    if not isinstance(value, Node):
        return "…"
    if (number := constant_of(value)) is not None:
        return _number_text(number)
    return _size_text(value.attrs.size) if value.op is SIZE else "…"


def parameter_lines(ports: Sequence[Port]) -> tuple[str, ...]:
    """A parameter's path and shape, or a list of those that share one wire."""
    if len(ports) == 1:
        return (*_path_lines(ports[0].path), type_text(ports[0].type))
    if len(ports) <= MOST_LISTED and all(len(port.path) <= LONGEST_LINE for port in ports):
        return tuple(f"{port.path} : {type_text(port.type)}" for port in ports)
    prefix = ports[0].path
    while prefix and not all(port.path.startswith(prefix + ".") for port in ports):
        prefix = prefix.rpartition(".")[0]
    return (*_path_lines(f"{prefix}.*".removeprefix(".")), f"{len(ports)} arrays", count_text(ports))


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
