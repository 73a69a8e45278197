"""A count, from the text alone, that refuses definitions which multiply before any of them is expanded."""

from collections.abc import Iterable, Iterator
from graphlib import TopologicalSorter

from ..syntax import limits
from ..syntax import tree as s
from .modules import Module
from .names import references


def refuse_explosions(modules: Iterable[Module]) -> None:
    """Counts one box for each use that is sure to happen, so what passes may still prove too large. Needs no cycles."""
    used = {
        definition: list(_sure_uses(definition, module))
        for module in modules
        for definition in module.definitions.values()
        if definition.kind in ("diagram", "layer")
    }
    boxes: dict[s.Definition, int] = {}
    for definition in TopologicalSorter(used).static_order():
        boxes[definition] = 1 + sum(boxes[part] for part in used.get(definition, ()))
        if boxes[definition] > limits.BOXES:
            raise limits.too_many_boxes(definition.head.span)


def _sure_uses(definition: s.Definition, module: Module) -> Iterator[s.Definition]:
    """A branch may be skipped, a repetition may have no turn, and a setting may be ignored."""
    unsure: set[s.Syntax] = set()
    for node in definition.nodes:
        if node not in unsure and isinstance(node, s.If | s.Repeat | s.For | s.Argument | s.Setting):
            unsure.update(node.nodes)
    return (entity.definition for name, entity in references(definition, module) if name not in unsure)
