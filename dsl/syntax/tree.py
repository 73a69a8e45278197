"""The syntax tree. Nodes are compared by identity, and each knows its place."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import dataclass_transform

from .source import Span


@dataclass_transform(frozen_default=True, eq_default=False)
@dataclass(frozen=True, eq=False, repr=False)
class Syntax:
    span: Span

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False, repr=False)(cls)

    def children(self) -> list[Syntax]:
        values = [getattr(self, name) for name in self.__match_args__]
        items = [item for value in values for item in (value if type(value) is tuple else (value,))]
        return [item for item in items if isinstance(item, Syntax)]

    @cached_property
    def nodes(self) -> list[Syntax]:
        """This node and all under it, in reading order."""
        found, stack = [], [self]
        while stack:
            found.append(node := stack.pop())
            stack += reversed(node.children())
        return found

    @cached_property
    def has_calls(self) -> bool:
        return any(isinstance(node, Call) for node in self.nodes)


class Name(Syntax):
    """A name, a dotted path, or the `...` of a type."""

    text: str
    is_node_type = False  # set once names can be resolved, where it stands for a type of nodes


class Number(Syntax):
    value: int | float


class Items(Syntax):
    """A list, or an array type."""

    items: tuple[Syntax, ...]


class Range(Syntax):
    """The list of the whole numbers from `start` to `stop`, both included."""

    start: Syntax
    stop: Syntax


class Operation(Syntax):
    operator: str
    operands: tuple[Syntax, ...]


class Argument(Syntax):
    keyword: str | None
    value: Syntax


class Instantiate(Syntax):
    """`f[settings]`, or an item of a list."""

    target: Syntax
    arguments: tuple[Argument, ...]


class Call(Syntax):
    callee: Syntax
    arguments: tuple[Syntax, ...]


class Composite(Syntax):
    """A diagram made with one of the diagram operators."""


class Series(Composite):
    parts: tuple[Syntax, ...]


class Parallel(Composite):
    parts: tuple[Syntax, ...]


class Labelled(Composite):
    body: Syntax
    label: Name
    shared: bool


class Repeat(Composite):
    body: Syntax
    count: Syntax


class With(Composite):
    body: Syntax
    reparam: Syntax


class Under(Composite):
    body: Syntax
    adjacency: Syntax


class For(Composite):
    """Over `start..stop`, or over the list `start` if there is no `stop`."""

    body: Syntax
    variable: Name
    start: Syntax
    stop: Syntax | None


class Block(Syntax):
    statements: tuple[Syntax, ...]


class Assign(Syntax):
    targets: tuple[Name, ...]
    values: tuple[Syntax, ...]


class Declare(Syntax):
    kind: str  # "param" or "state"
    name: Name
    type: Items | None
    initial: Syntax


class Next(Syntax):
    name: Name
    value: Syntax


class Get(Syntax):
    value: Syntax


class Return(Syntax):
    values: tuple[Syntax, ...]


class If(Syntax):
    condition: Syntax
    then: Block
    otherwise: Block


class Setting(Syntax):
    name: Name
    default: Syntax | None


class Input(Syntax):
    """A layer's wire, or one of the inputs in a diagram's type, which has no name."""

    name: Name | None
    type: Items | None


class Types(Syntax):
    items: tuple[Items, ...]


class Definition(Syntax):
    """`kind` is the keyword, or "broken" if the text could not be read. A context's `body` is its type."""

    kind: str
    head: Name
    body: Syntax | None = None
    settings: tuple[Setting, ...] = ()
    inputs: tuple[Input, ...] | None = None
    outputs: Types | None = None

    @property
    def name(self) -> str:
        return self.head.text

    @property
    def doc(self) -> str:
        """The comment that stands directly above."""
        above = reversed(self.span.source.text[: self.span.start].split("\n")[:-1])
        lines = list(takewhile(lambda line: line.startswith("#"), map(str.strip, above)))
        return "\n".join(line[1:].removeprefix(" ") for line in reversed(lines))

    @property
    def needs_settings(self) -> bool:
        return any(setting.default is None for setting in self.settings)


class Cell(Syntax):
    head: Name
    left: Syntax
    right: Syntax
    by: Syntax | None


class Assert(Syntax):
    condition: Syntax
    message: str


class Entry(Syntax):
    key: Name
    path: Name | None
    value: Syntax


class Train(Syntax):
    head: Name
    entries: tuple[Entry, ...]


class Import(Syntax):
    path: str


class InlineModule(Syntax):
    head: Name
    statements: tuple[Syntax, ...]
