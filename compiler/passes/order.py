"""Rewrites of the IR, in the order in which they run: on the forward map, and then on it and its derivative."""

from collections.abc import Callable, Sequence

from ...ir.dataflow import Dataflow
from ...runtime.key import PlanKey
from .group import group
from .guards import extract_guards
from .masks import masked_products, masks_from_activations
from .place import place
from .reassociate import reassociate
from .recipes import extract_operands
from .simplify import keep_epsilons, narrow_products, prepare, tidy
from .sparsify import sparsify
from .split import split_types

Pass = Callable[[Dataflow, PlanKey], Dataflow]

BEFORE_REVERSE: Sequence[Pass] = (
    extract_operands,
    extract_guards,
    keep_epsilons,
    prepare,
    split_types,
    reassociate,
    sparsify,
    narrow_products,
    place,
)
AFTER_REVERSE: Sequence[Pass] = (tidy, masks_from_activations, group, masked_products)


def apply_passes(passes: Sequence[Pass], program: Dataflow, key: PlanKey) -> Dataflow:
    for each in passes:
        program = each(program, key)
    return program
