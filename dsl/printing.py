"""Definitions from any number of files, as one text.

The text of each definition is kept as it was written. Those of the root module stand at the top level, and all others
in `module` blocks, so that no name can capture another; a reference across modules is rewritten as `module.name`.
"""

from collections.abc import Iterable, Iterator, Sequence
from textwrap import indent

from .elaborate.builtins import BUILT_IN
from .resolve.modules import Entity, Module, library
from .resolve.names import references
from .resolve.node_types import SCHEMA, declarations, schema_lines
from .resolve.overrides import Overrides, literal
from .resolve.paths import Numbering
from .syntax import tree as s
from .syntax.tokens import RESERVED


class Quoted(str):
    """A piece of an expression that was given as text. Its names are the library's."""


def standalone(
    entity: Entity,
    home: Module,
    overrides: Overrides,
    with_library: bool = False,
    assertions: Sequence[tuple[s.Syntax, Module]] = (),
) -> str:
    """A definition, its `train` block and `assertions`, with all that they use. `home` is the program's own file."""
    train = home.train_block(entity)
    homes = {definition: module for module in home.family() for definition in module.definitions.values()}
    declared = declarations(home.family())
    wanted = [*declared, entity, *(Entity(each, homes[each]) for each in overrides if each != SCHEMA)]
    statements = [*assertions, *([(train, home)] if train else [])]
    wanted += [used for statement in statements for _, used in references(*statement)]
    printer = Printer(needed(wanted, with_library), None if entity.module is library() else entity.module, overrides)
    given = [] if declared or SCHEMA not in overrides else [printer.block("schema", schema_lines(overrides[SCHEMA]))]
    return printer.text([*(printer.rewritten(*statement, printer.root) for statement in statements), *given])


def as_main(pieces: Sequence[str | Entity]) -> str:
    """A program whose `main` is the expression made of these pieces. It has a root only if that hides no name."""
    names_only = not any(isinstance(piece, Quoted) for piece in pieces)
    entities = needed([piece for piece in pieces if isinstance(piece, Entity)], with_library=False)
    homes = list(dict.fromkeys(entity.module for entity in entities))
    entities = needed([*(each for home in homes for each in declarations(home.family())), *entities], False)
    outer = {piece for piece in pieces if isinstance(piece, str) and piece in BUILT_IN}
    outer |= {piece.definition.name for piece in pieces if isinstance(piece, Entity) and piece.module is library()}
    hides = any(definition.name in {"main", *outer} for definition, module in entities if module is homes[0])
    printer = Printer(entities, homes[0] if homes and names_only and not hides else None, {})
    expression = "".join(piece if isinstance(piece, str) else printer.name(piece, printer.root) for piece in pieces)
    assertions = [printer.rewritten(*statement, printer.root) for statement in _assertions_within(entities, homes)]
    return printer.text([f"diagram main = {expression}", *assertions])


def _assertions_within(entities: Sequence[Entity], homes: Iterable[Module]) -> Iterator[tuple[s.Assert, Module]]:
    """Those that speak of these definitions and no others."""
    for module in homes:
        for node in (node for node in module.statements if isinstance(node, s.Assert)):
            named = {entity for _, entity in references(node, module) if entity.module is not library()}
            if named and named.issubset(entities):
                yield node, module


def needed(entities: Iterable[Entity], with_library: bool) -> list[Entity]:
    found = list(dict.fromkeys(entities))
    seen = set(found)
    for entity in found:
        if with_library or entity.module is not library():
            more = dict.fromkeys(used for _, used in references(*entity) if used not in seen)
            found += more
            seen.update(more)
    return [entity for entity in found if with_library or entity.module is not library()]


class Printer:
    def __init__(self, entities: Sequence[Entity], root: Module | None, overrides: Overrides) -> None:
        self.root, self._overrides = root, overrides
        self._members: dict[Module, list[s.Definition]] = {}
        for definition, module in entities:
            self._members.setdefault(module, []).append(definition)
        self._numbering = numbering = Numbering()
        self._names: dict[Module, str] = {library(): numbering.claim("std")}
        for module in self._members:
            if module is not root and module not in self._names:
                is_name = module.name.isidentifier() and module.name.isascii() and module.name not in RESERVED
                self._names[module] = numbering.claim(module.name if is_name else "program")

    def text(self, endings: Sequence[str]) -> str:
        parts = [*self._definitions(self.root), *endings]
        for module in self._members:
            if module is not self.root:
                body = indent("\n\n".join(self._definitions(module)), "  ")
                parts.append(f"module {self._names[module]} {{\n{body}\n}}")
        return "\n\n".join(parts) + "\n"

    def block(self, name: str, lines: Sequence[str]) -> str:
        """A further `module`, whose names capture nothing."""
        body = indent("\n".join(lines), "  ")
        return f"module {self._numbering.claim(name)} {{\n{body}\n}}"

    def name(self, entity: Entity, within: Module | None) -> str:
        name = entity.definition.name
        return name if entity.module in (within, library()) else f"{self._names[entity.module]}.{name}"

    def rewritten(self, node: s.Syntax, module: Module, within: Module | None) -> str:
        """The text of something in `module`, for a place in `within`."""
        text, start = node.span.text, node.span.start
        used = {name.span: entity for name, entity in references(node, module)}
        for span in sorted(used, key=lambda span: -span.start):
            text = text[: span.start - start] + self.name(used[span], within) + text[span.end - start :]
        return text

    def _definitions(self, module: Module | None) -> list[str]:
        if module is None or module not in self._members:
            return []
        ordered = sorted(self._members[module], key=lambda node: (node.span.source.name, node.span.start))
        texts = [
            f"{node.kind} {node.name} = {literal(self._overrides[node])}"
            if node in self._overrides
            else self.rewritten(node, module, module)
            for node in ordered
        ]
        return list(dict.fromkeys(texts))  # the types of one `nodes` share its text
