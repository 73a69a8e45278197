"""Turns the checker's hierarchy of boxes into a sketch: what to open, fold, frame and leave as wiring."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, cast

from ...ir.build import Adjacency
from ...ir.leaves import name_of, role_of
from ...ir.network import further_target_name
from ...ir.nodes import Node, topological
from ...ir.recipes import is_computed
from ...ir.types import NODES
from ..elaborate.boxes import ADJACENCY, AdjacencyType, Box, Port, Wire, WireType
from . import wording
from .geometry import Ink
from .sketch import Circuit, Part, PartKind, Rail, Strand, Term

LONGEST_UNFOLDED = 4
MOST_WIRES = 2  # a box with more parameters of its own has them on one wire


@dataclass(frozen=True)
class _Scope:
    """What holds where a box stands: the 2-cells and `under` around it, and the fold that it is in."""

    depth: int
    terms: Mapping[str, Term] = field(default_factory=dict)
    adjacency: tuple[Adjacency, Rail] | None = None
    varying: frozenset[Box | Wire] = frozenset()  # what differs between the turns of a fold
    in_body: bool = False


@dataclass
class _Sheet:
    """A circuit in the making. A wire that comes from above or below stays vertical for as long as it can."""

    parts: list[Part] = field(default_factory=list)
    wires: dict[Wire, Strand | Term | Rail] = field(default_factory=dict)


class Sketcher:
    def __init__(self, depth: int) -> None:
        self.depth = depth
        self.rails: dict[str, Rail] = {}
        self._parameters: dict[str, Term] = {}
        self._ports: dict[Term, list[Port]] = {}
        self._context_types: dict[str, WireType] = {}

    def sketch(self, root: Box) -> Circuit:
        self._note_contexts(root)
        sheet, scope = _Sheet(), _Scope(self.depth)
        inputs = [self._produce(sheet, wire, scope) for wire in root.inputs]
        for box in root.children if root.kind == "diagram" else [root]:
            self._add(sheet, box, scope)
        return Circuit(inputs, sheet.parts, [self._strand(sheet, wire, scope) for wire in root.outputs])

    def add_loss(self, circuit: Circuit, loss: Box) -> Circuit:
        """The circuit followed by its loss."""
        self._note_contexts(loss)
        sheet, scope = _Sheet(circuit.parts), _Scope(0)
        roles = [isinstance(wire.value, Node) and role_of(wire.value) for wire in loss.inputs]
        given = roles.index("target") if "target" in roles else len(roles)
        sheet.wires.update(zip(loss.inputs[:given], circuit.outputs, strict=False))
        for position, wire in enumerate(loss.inputs[given:]):
            target = sheet.wires[wire] = Strand(ink="note")
            name = further_target_name(position) if position else "target"
            sheet.parts.append(Part("text", (name,), outputs=[target]))
        self._add(sheet, loss, scope)
        return Circuit(circuit.inputs, sheet.parts, [self._strand(sheet, wire, scope) for wire in loss.outputs])

    def finish_parameters(self, circuit: Circuit, optimisers: Mapping[str, Box]) -> None:
        """Bundles the parameter wires of boxes that have many, and puts each wire's optimiser on it."""
        parts = [part for outer in circuit.parts for part in outer.walk()]
        uses = Counter(term for part in parts for term in part.terms)
        uses.update(read for term in _computed(list(uses)) for read in term.reads or ())
        for part in parts:
            own = [term for term in part.terms if term in self._ports and uses[term] == 1 and not term.copied]
            trainers = {optimisers[path].title for term in own for path, _ in self._ports[term] if path in optimisers}
            if len(own) > (1 if optimisers else MOST_WIRES) and len(trainers) <= 1:
                self._ports[own[0]] = [port for term in own for port in self._ports.pop(term)]
                part.terms = [term for term in part.terms if term not in own[1:]]
        for term, ports in self._ports.items():
            term.lines = wording.parameter_lines(ports)
            if optimiser := optimisers.get(ports[0].path):
                term.reads, term.lines = (Term(term.lines),), wording.optimiser_lines(optimiser)
                term.tooltip = wording.tooltip(optimiser, ports)

    def _note_contexts(self, root: Box) -> None:
        for box in root.walk():
            if box.kind == "context":
                self._context_types.setdefault(box.title, box.outputs[0].type)
            elif box.adjacency and isinstance(own := box.adjacency.value, Adjacency) and own.source != NODES:
                declared = own.reverse() if own.reversed else own
                self._context_types.setdefault(own.relation, AdjacencyType(declared.target, declared.source))

    def _add(self, sheet: _Sheet, box: Box, scope: _Scope) -> None:
        title = wording.title(box, box not in scope.varying)
        match box.kind:
            case "repeat" | "sequence" if _folds(box):
                self._fold(sheet, box, scope)
            case "sequence" | "parallel" | "repeat":
                for child in box.children:
                    self._add(sheet, child, scope)
            case "with":
                self._add(sheet, box.children[0], replace(scope, terms={**scope.terms, **self._assigned(box, scope)}))
            case "under":
                self._under(sheet, box, scope)
            case "turn":
                self._frame(sheet, box, box.title, scope, scope)
            case "grad":
                self._frame(sheet, box, "grad", scope, scope)
            case "group":
                self._group(sheet, box, scope)
            case "each":
                self._each(sheet, box, title, scope)
            case "layer" | "diagram" if scope.depth > 0 or (box.kind == "diagram" and not box.is_library):
                is_layer = box.kind == "layer"  # the user's own diagrams open at no cost in depth
                inner = replace(scope, depth=scope.depth - (is_layer or box.is_library), in_body=is_layer)
                self._frame(sheet, box, f"{title} as {box.label}" if box.label else title, scope, inner)
            case "layer" | "diagram":
                self._box(sheet, box, (title, box.label), scope)
            case "param":
                sheet.wires[box.outputs[0]] = self._term(box.params[0], scope)
            case "context":
                sheet.wires[box.outputs[0]] = self._rail(box.title, scope)
            case "state" | "next" | "get":
                self._box(sheet, box, (f"{box.kind} {box.title}".strip(),), scope)
            case _:
                self._built_in(sheet, box, title, scope)

    def _built_in(self, sheet: _Sheet, box: Box, name: str, scope: _Scope) -> None:
        if box.kind != "wiring" or name not in ("id", "swap", "copy", "discard"):
            part = self._box(sheet, box, (name, box.label), scope)
            if part.lines in (("+",), ("×",)) and len(part.inputs) == 2:
                part.kind = "operator"
        elif name == "id":
            sheet.wires[box.outputs[0]] = sheet.wires.get(box.inputs[0]) or self._strand(sheet, box.inputs[0], scope)
        else:
            inputs = [self._strand(sheet, wire, scope) for wire in box.inputs][::-1]
            outputs = [Strand(ink=inputs[i % len(inputs)].ink) for i in range(len(box.outputs))]
            sheet.wires.update(zip(box.outputs, outputs, strict=True))
            sheet.parts.append(Part(cast(PartKind, name), (), inputs, outputs, tooltip=wording.tooltip(box)))

    def _box(self, sheet: _Sheet, box: Box, lines: Sequence[str], scope: _Scope) -> Part:
        part = Part("box", tuple(filter(None, lines)), tooltip=wording.tooltip(box))
        # Adjacencies in a body are told apart by their type, so they can run on the side of the rails.
        for wire in sorted(box.inputs, key=lambda wire: scope.in_body and isinstance(wire.value, Adjacency)):
            source = sheet.wires.get(wire)
            if isinstance(source, Term):
                part.terms.append(source)
            elif isinstance(source, Rail) and scope.in_body:
                _attach(part, [source])
            else:
                part.inputs.append(self._strand(sheet, wire, scope))
        _attach(part, [self._term(port, scope) for port in box.params])
        _attach(part, [self._rail(name, scope) for name in box.contexts])
        sources = [*(strand.ink for strand in part.inputs), *("context" for _ in part.rails)]
        fixed = not part.terms and "context" in sources and set(sources) <= {"context", "note"}
        part.outputs = [self._produce(sheet, wire, scope, "context" if fixed else "data") for wire in box.outputs]
        sheet.parts.append(part)
        return part

    def _group(self, sheet: _Sheet, box: Box, scope: _Scope) -> None:
        (child,), name = box.children, box.label or box.path.rpartition(".")[2]
        if child.kind in ("layer", "diagram", "primitive") and not child.label:
            self._add(sheet, replace(child, label=name), scope)
        elif _folds(child):
            self._fold(sheet, child, scope, name)
        else:
            self._frame(sheet, box, name, scope, replace(scope, in_body=False))

    def _each(self, sheet: _Sheet, box: Box, title: str, scope: _Scope) -> None:
        """One box, or when opened a frame with a frame for each turn."""
        if scope.depth <= 0:
            self._box(sheet, box, (*wording.each_lines(box, box not in scope.varying), box.label), scope)
        else:
            inner = replace(scope, depth=scope.depth - 1, in_body=False)
            self._frame(sheet, box, f"{title} as {box.label}" if box.label else title, scope, inner)

    def _fold(self, sheet: _Sheet, box: Box, scope: _Scope, name: str = "") -> None:
        first, *others = box.children
        varying: set[Box | Wire] = set()
        for other in others:
            for ours, theirs in zip(first.walk(), other.walk(), strict=True):
                varying.update([ours] if ours.title != theirs.title else [])
                varying.update(a for a, b in zip(ours.outputs, theirs.outputs, strict=True) if a.type != b.type)
        for port in set(first.params).intersection(chain.from_iterable(other.params for other in others)):
            self._term(port, scope).copied = True
        heading = f"{name} × {len(box.children)}".strip()
        inner = replace(scope, varying=scope.varying | varying)
        self._frame(sheet, box, heading, scope, inner, turn=first)

    def _frame(self, sheet: _Sheet, box: Box, name: str, outer: _Scope, inner: _Scope, turn: Box | None = None) -> None:
        """Data enters from the left, parameters from above and contexts from below. A fold shows just one `turn`."""
        read = (wire for part in box.walk() for wire in (*part.inputs, part.adjacency) if wire)
        entering = {wire: source for wire in read if isinstance(source := sheet.wires.get(wire), Strand)}
        vertical = {wire: source for wire, source in sheet.wires.items() if not isinstance(source, Strand)}
        inputs = {wire: Strand(ink=strand.ink) for wire, strand in entering.items()}
        inside = _Sheet(wires={**vertical, **inputs})
        for child in [turn] if turn else box.children:
            self._add(inside, child, inner)
        ends = [self._strand(inside, wire, inner) for wire in (turn.outputs if turn else box.results or box.outputs)]
        outputs = [self._produce(sheet, wire, outer, end.ink) for wire, end in zip(box.outputs, ends, strict=True)]
        for end in ends:
            end.label = ""  # it stands outside the frame
        circuit = Circuit(list(inputs.values()), inside.parts, ends)
        part = Part("stack" if turn else "frame", (name,), inputs=list(entering.values()), outputs=outputs)
        sheet.parts.append(replace(part, tooltip=wording.tooltip(box), inside=circuit))

    def _under(self, sheet: _Sheet, box: Box, scope: _Scope) -> None:
        (child,) = box.children
        assert box.adjacency and isinstance(box.adjacency.value, Adjacency)
        rail = Rail()
        if "A" in child.contexts:
            part = Part("under", wording.under_lines(box), tooltip=wording.tooltip(box), feeds=rail)
            _attach(part, self._sources(sheet, box.adjacency, scope))
            _attach(part, [self._term(port, scope) for port in box.params if port not in child.params])
            sheet.parts.append(part)
        self._add(sheet, child, replace(scope, adjacency=(box.adjacency.value, rail)))

    def _sources(self, sheet: _Sheet, wire: Wire, scope: _Scope) -> Iterator[Strand | Term | Rail]:
        """What the expression of an `under` reads."""
        if wire in sheet.wires:
            yield sheet.wires[wire]
            return
        assert isinstance(wire.value, Adjacency)
        drawn = {other.value: source for other, source in sheet.wires.items() if isinstance(other.value, Node)}
        outer, outer_rail = scope.adjacency or (Adjacency.declared("A"), self._declared("A"))
        drawn[outer.weights] = outer_rail
        relation = wire.value.relation
        yield outer_rail if relation == outer.relation or is_computed(wire.value.axis) else self._declared(relation)
        operands = (arg for node in topological([wire.value.weights], drawn) for arg in node.needs)
        for node in [wire.value.weights, *operands]:
            if node in drawn:
                yield drawn[node]
            elif role_of(node) in ("weights", "context"):
                yield self._declared(name_of(node))

    def _assigned(self, box: Box, scope: _Scope) -> dict[str, Term]:
        terms = {}
        for cell in box.cells:
            new = {port.path: port for port in cell.new}
            for old in cell.old:
                ports = [new[path] for path in cell.reads[old.path]]
                reads = tuple(self._term(port, scope) for port in ports)
                lines, label = wording.reparam_lines(box, box not in scope.varying), wording.type_text(old.type)
                computed = Term(lines, reads=reads, label=label, tooltip=wording.tooltip(box, ports))
                terms[old.path] = reads[0] if old.path in cell.copies else computed
        return terms

    def _term(self, port: Port, scope: _Scope) -> Term:
        if port.path in scope.terms:
            return scope.terms[port.path]
        if port.path not in self._parameters:
            term = self._parameters[port.path] = Term(())
            self._ports[term] = [port]
        return self._parameters[port.path]

    def _rail(self, name: str, scope: _Scope) -> Rail:
        return scope.adjacency[1] if name == "A" and scope.adjacency else self._declared(name)

    def _declared(self, name: str) -> Rail:
        return self.rails.setdefault(name, Rail(name, wording.type_text(self._context_types.get(name, ADJACENCY))))

    def _strand(self, sheet: _Sheet, wire: Wire, scope: _Scope) -> Strand:
        """The wire as a horizontal one. A vertical wire bends, and a literal starts at its own text."""
        source = sheet.wires.get(wire)
        if isinstance(source, Strand):
            return source
        label = wording.type_text(wire.type)
        if isinstance(source, Term):
            part = Part("bend", outputs=[Strand("", "parameter")], terms=[source])
        elif isinstance(source, Rail):
            part = Part("bend", outputs=[Strand(label, "context")], rails=[source])
        else:
            part = Part("text", (wording.literal(wire.value),), outputs=[Strand(ink="note")])
        sheet.parts.append(part)
        return part.outputs[0]

    def _produce(self, sheet: _Sheet, wire: Wire, scope: _Scope, ink: Ink = "data") -> Strand:
        strand = sheet.wires[wire] = Strand("" if wire in scope.varying else wording.type_text(wire.type), ink)
        return strand


def _attach(part: Part, sources: Iterable[Strand | Term | Rail]) -> None:
    """Joins each source to the side of the part that it comes from, once."""
    sides: dict[type, list[Any]] = {Strand: part.inputs, Term: part.terms, Rail: part.rails}
    for source in sources:
        if source not in (side := sides[type(source)]):
            side.append(source)


def _folds(box: Box) -> bool:
    """Whether a repetition is long, and its turns differ in settings and sizes at most."""
    if box.kind not in ("repeat", "sequence") or not box.title or len(box.children) <= LONGEST_UNFOLDED:
        return False
    outlines = {
        tuple((part.kind, wording.title(part, False), len(part.inputs), len(part.outputs)) for part in turn.walk())
        for turn in box.children
    }
    return len(outlines) == 1


def _computed(terms: list[Term]) -> set[Term]:
    """The boxes among these terms and above them."""
    found = set()
    while terms:
        if (term := terms.pop()).reads is not None and term not in found:
            found.add(term)
            terms += term.reads
    return found
