"""The sizes at which something is tried, when its meaning hangs on dims that have no value."""

import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any, TypeVar

from ...ir.sizes import Size
from ..elaborate.driver import Outcome
from ..elaborate.solving import Sizes
from ..syntax import limits
from ..syntax.diagnostics import ParaError

Thing = TypeVar("Thing")

_SMALL = (1, 2, 3, 4, 5, 8, 0)
_LARGEST_COUNT = 64
_MOST_SHOWN = 16
_MIXTURES = 12  # of unequal values, where there are several dims


def instances(
    outcome: Outcome[Any], make: Callable[[Sizes], Thing], outcome_of: Callable[[Thing], Outcome[Any]]
) -> Iterator[tuple[Sizes, Thing]]:
    """What `make` gives at several sizes, faulty or not. Each is right for every value of the dims that it leaves."""
    waiting = list(_choices(outcome))
    most = 4 * len(waiting)
    for sizes in waiting:
        try:
            with limits.enforced():
                thing = make(sizes)
        except ParaError:  # beyond a limit
            continue
        if (found := outcome_of(thing)).is_general:
            yield sizes, thing
        elif len(waiting) < most:
            waiting += [{**sizes, **more} for more in _choices(found)]


def _choices(outcome: Outcome[Any]) -> Iterable[Sizes]:
    """Small values, and those on both sides of each comparison that was guessed."""
    points = outcome.turning_points
    names = [*outcome.assumed, *(outcome.unbound if outcome.guessed or points else ())]
    largest = _LARGEST_COUNT if any(size in _SMALL for size in outcome.assumed.values()) else limits.ROW_WIDTH
    near = (point + step for point in points for step in (-1, 0, 1))
    values = list(dict.fromkeys([*_SMALL, *(value for value in near if 0 < value <= largest)]))
    rows: list[tuple[Size, ...]] = [(value,) * len(names) for value in values]
    if len(names) > 1:
        draw = random.Random(0)
        rows += [(a, *(b,) * (len(names) - 1)) for a, b in product((1, 2, values[-1] or 4), repeat=2)]
        rows += [tuple(draw.choices(values, k=len(names))) for _ in range(_MIXTURES)]
    rows.append(tuple(outcome.assumed.get(name, 24) for name in names))
    return [dict(zip(names, row, strict=True)) for row in dict.fromkeys(rows)]


def in_words(tried: Sequence[Mapping[str, Any]]) -> str:
    """`k = 1, 2, 3` for one dim, and `(k, l) = (1, 1), (1, 2)` for several."""
    groups: dict[str, list[str]] = {}
    ordered = sorted(filter(None, tried), key=lambda sizes: [(len(str(v)), str(v)) for v in sizes.values()])
    for sizes in ordered[:_MOST_SHOWN]:
        groups.setdefault(_tuple(list(sizes)), []).append(_tuple(list(sizes.values())))
    text = "; ".join(f"{names} = {', '.join(dict.fromkeys(values))}" for names, values in groups.items())
    return text + f" and {len(ordered) - _MOST_SHOWN} more" * (len(ordered) > _MOST_SHOWN)


def _tuple(items: Sequence[Any]) -> str:
    return str(items[0]) if len(items) == 1 else f"({', '.join(map(str, items))})"
