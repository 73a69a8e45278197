"""Programs and diagrams as Python values. What is composed here is checked as the .para text that it prints as."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from paralang.dsl import program as checker
from paralang.dsl.elaborate.builtins import BUILT_IN
from paralang.dsl.morphism import Morphism
from paralang.dsl.printing import Quoted, as_main, standalone
from paralang.dsl.resolve.modules import Entity, library
from paralang.dsl.resolve.overrides import constant, literal
from paralang.dsl.syntax.diagnostics import ParaError, suggestion
from paralang.dsl.syntax.tokens import RESERVED

if TYPE_CHECKING:
    from paralang.model import Model

Pieces = tuple[str | Entity, ...]
SERIES, PARALLEL, POSTFIX, ATOM = range(4)  # how tightly an expression binds


def load(path: str | PathLike[str]) -> Program:
    """Reads and checks a .para file. Raises `ParaError` with every fault that it finds."""
    return Program(checker.CheckedProgram.load(path))


def loads(text: str) -> Program:
    """Like `load`, for text. Imports are relative to the working directory."""
    return Program(checker.CheckedProgram.loads(text, folder=Path()))


class Program(Mapping[str, "Diagram"]):
    """A checked file: its definitions, and those of its imports, by name."""

    def __init__(self, checked: checker.CheckedProgram) -> None:
        self.checked = checked

    def __getitem__(self, name: str) -> Diagram:
        return Diagram((self.checked.entity(name),), home=self.checked)

    def __contains__(self, name: object) -> bool:
        return name in list(self)

    def __iter__(self) -> Iterator[str]:
        modules = self.checked.module.family(inline=False)
        return iter(dict.fromkeys(name for module in modules for name in module.definitions))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    @property
    def cells(self) -> dict[str, str]:
        """For each `cell`, "proved", "proved for features = 4" or "tested". One that is refuted is an error."""
        return {name: claim.verdict.words for name, claim in self.checked.claims.items()}

    def __repr__(self) -> str:
        return f"<Program {self.checked.module.source.name}: {', '.join(self)}>"


class Diagram:
    """A definition, or a composite of definitions. It is checked when its meaning is first needed."""

    def __init__(self, pieces: Pieces, tightness: int = ATOM, home: checker.CheckedProgram | None = None) -> None:
        self._pieces, self._tightness, self._home = pieces, tightness, home

    def __call__(self, /, *settings: Any, **named: Any) -> Diagram:
        """`f[settings]`."""
        arguments = [
            *map(_setting, settings),
            *((f"{_name(key)} = ", *_setting(value)) for key, value in named.items()),
        ]
        listed = tuple(piece for argument in arguments for piece in (", ", *argument))[1:]
        return Diagram((*self._within(ATOM), "[", *listed, "]")) if listed else self

    def __rshift__(self, other: Diagram) -> Diagram:
        """`f ; g`."""
        return self._joined(" ; ", other, SERIES) if isinstance(other, Diagram) else NotImplemented

    def __or__(self, other: Diagram) -> Diagram:
        """`f | g`. Python's `>>` binds more tightly than this, unlike `;`."""
        return self._joined(" | ", other, PARALLEL) if isinstance(other, Diagram) else NotImplemented

    def label(self, name: str, shared: bool = False) -> Diagram:
        """`f as name`, or `f as shared name`."""
        return self._followed_by(" as shared " if shared else " as ", _name(name))

    def repeat(self, count: int | Diagram) -> Diagram:
        """`f ^ count`."""
        return self._followed_by(" ^ ", *_setting(count))

    def with_(self, reparam: Diagram | str) -> Diagram:
        """`f with r`, for a `reparam` or the text of a block: `"{ second.W = first.W }"`."""
        return self._followed_by(" with ", *(_quoted(reparam) if isinstance(reparam, str) else _setting(reparam)))

    def under(self, adjacency: Diagram | str) -> Diagram:
        """`f under M`, for a context, a diagram without inputs such as `std.A >> std.loops`, or text: `"loops(A)"`."""
        if isinstance(adjacency, str):
            return self._followed_by(" under ", *_quoted(adjacency))
        is_name = len(pieces := _setting(adjacency)) == 1
        return self._followed_by(" under ", *(pieces if is_name else ("(", *pieces, ")()")))

    as_, __xor__ = label, repeat

    @cached_property
    def morphism(self) -> Morphism:
        """The checked form: types, boxes and IR."""
        if self._home and isinstance(entity := self._pieces[0], Entity):
            return self._home.diagram(entity.definition.name)
        return checker.CheckedProgram.loads(as_main(self._pieces), name="<python>").diagram()

    @property
    def type(self) -> str:
        return self.morphism.type

    @property
    def parameters(self) -> dict[str, str]:
        """The type of each parameter, by its path."""
        return {path: str(variable.value.type) for path, variable in self.morphism.network().params.items()}

    def with_types(self, graph: Any) -> Diagram:
        """The diagram for the types and relations of a typed `Graph` or a `HeteroData`, if it declares none."""
        from paralang.runtime.binder import checked_graph
        from paralang.runtime.graph import Graph, is_heterogeneous

        graph = Graph.from_pyg(graph) if is_heterogeneous(graph) else checked_graph(graph)
        source = self.morphism.with_schema(graph.node_types, graph.edge_types).source()
        return Program(checker.CheckedProgram.loads(source, name="<python>"))[self.morphism.name]

    def compile(self, /, dtype: Any = "float32", device: str = "cpu", **dims: Any) -> Model:
        """A model for these values of the dims and consts. Its kernels are built on first use."""
        morphism = self.morphism.bind(dims) if dims else self.morphism
        morphism.require_bound()
        morphism.network()
        from paralang.model import Model

        return Model(morphism.network, dtype, device=device)

    def source(self) -> str:
        """A program with this diagram as its `main`. Another kind of definition comes as itself, with what it uses."""
        if self._home and isinstance(entity := self._pieces[0], Entity) and entity.module is not library():
            definition = entity.definition
            if definition.name == "main" or definition.needs_settings or definition.kind not in ("diagram", "layer"):
                return standalone(entity, self._home.module, {})
        return as_main(self._pieces)

    __str__ = source

    def __repr__(self) -> str:
        return f"<Diagram {''.join(p if isinstance(p, str) else p.definition.name for p in self._pieces)}>"

    def __eq__(self, other: object) -> bool:
        """Whether both compute the same terms from parameters of the same names and first values."""
        return self._meaning == other._meaning if isinstance(other, Diagram) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._meaning)

    def __deepcopy__(self, memo: Any) -> Diagram:
        """It never changes, and its terms are compared by identity."""
        return self

    def __reduce__(self) -> Any:
        return Diagram, (self._pieces, self._tightness, self._home)

    def _repr_svg_(self) -> str | None:
        from paralang.dsl.drawing import svg

        return None if isinstance(self._meaning, str) else svg(self.morphism.box())

    @cached_property
    def _meaning(self) -> Any:
        """What cannot stand alone, such as a layer without its settings, has only its text."""
        try:
            networks = [self.morphism.network(training) for training in (False, True)]
        except ParaError:
            return self.source()
        return tuple((n.inputs, n.outputs, frozenset({**n.params, **n.state}.items())) for n in networks)

    def _within(self, tightness: int) -> Pieces:
        return self._pieces if self._tightness >= tightness else ("(", *self._pieces, ")")

    def _joined(self, operator: str, other: Diagram, tightness: int) -> Diagram:
        return Diagram((*self._within(tightness), operator, *other._within(tightness)), tightness)

    def _followed_by(self, *pieces: str | Entity) -> Diagram:
        return Diagram((*self._within(POSTFIX), *pieces), POSTFIX)


def _setting(value: Any) -> Pieces:
    if isinstance(value, Diagram):
        return value._within(ATOM) if value._tightness == POSTFIX else value._pieces
    if (fixed := constant(value)) is None:
        raise TypeError(f"a setting is a number, a truth value, a list of numbers or a diagram, not {value!r}")
    return (literal(fixed),)


def _quoted(text: str) -> Pieces:
    return (Quoted(f"({text})" if not text.lstrip().startswith("{") else text.strip()),)


def _name(text: str) -> str:
    if not isinstance(text, str) or not text.isidentifier() or text in RESERVED:
        raise ValueError(f"{text!r} is not a name")
    return text


class _Standard:
    """The standard library and the built-ins: `std.gcn(16) >> std.relu`."""

    def __getattr__(self, name: str) -> Diagram:
        if name not in dir(self):
            raise AttributeError(f"the standard library has no `{name}`; {suggestion(name, dir(self))}".rstrip("; "))
        return Diagram((library().own(name) or name,))

    def __dir__(self) -> list[str]:
        return [name for name in (*library().names, *BUILT_IN) if not name.startswith("_")]


std = _Standard()
