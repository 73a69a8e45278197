"""Equations between sizes."""

from collections import Counter
from collections.abc import Mapping, Sequence

from ...ir.sizes import Size, product, substitute, symbol, terms_of

Sizes = Mapping[str, Size]


class Solved(Exception):
    """A size that was left open must have this value. Whoever left it open starts again with it.

    `other_cases` are values at which it need not, if an axis of 1 may be broadcast there.
    """

    def __init__(self, name: str, size: Size, is_made_up: bool = False, other_cases: Sequence[Sizes] = ()) -> None:
        self.name, self.size, self.is_made_up, self.other_cases = name, size, is_made_up, other_cases

    def added_to(self, solutions: dict[str, Size]) -> dict[str, Size]:
        found = {self.name: self.size}
        return {name: substitute(size, found) for name, size in solutions.items()} | found


def quotient(size: Size, divisor: Size) -> Size | None:
    """`size / divisor`, if that is whole whatever the dims are."""
    (names, factor), *others = terms_of(divisor)
    if others or not factor:
        return 1 if others and size == divisor else None
    result: Size = 0
    for term_names, term_factor in terms_of(size):
        if term_factor % factor or (term_factor and Counter(names) - Counter(term_names)):
            return None
        rest = Counter(term_names) - Counter(names)
        result = result + term_factor // factor * product(map(symbol, rest.elements()))
    return result


def root(difference: Size, name: str) -> Size | None:
    """The positive value of `name` at which `difference`, linear in it, is 0."""
    offset = substitute(difference, {name: 0})
    size = quotient(-offset, substitute(difference, {name: 1}) - offset)
    if size is None or substitute(difference, {name: size}) != 0:
        return None
    return size if any(factor > 0 for _, factor in terms_of(size)) else None
