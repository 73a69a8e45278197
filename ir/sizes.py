"""Feature sizes: integers, or polynomials in the `dim`s that are not bound yet."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

Monomial: TypeAlias = tuple[str, ...]


@dataclass(frozen=True)
class Polynomial:
    """A sum of integer multiples of products of names. A constant is a plain `int`, never one of these."""

    terms: tuple[tuple[Monomial, int], ...]

    def __add__(self, other: Size) -> Size:
        return _collect([*self.terms, *terms_of(other)])

    def __mul__(self, other: Size) -> Size:
        return _collect((tuple(sorted(a + b)), i * j) for a, i in self.terms for b, j in terms_of(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __str__(self) -> str:
        text = ""
        for names, factor in self.terms:
            shown = [] if abs(factor) == 1 and names else [str(abs(factor))]
            text += (" - " if factor < 0 else " + ") + " * ".join([*shown, *names])
        return text[3:] if text[1] == "+" else "-" + text[3:]


Size: TypeAlias = int | Polynomial


def symbol(name: str) -> Polynomial:
    return Polynomial((((name,), 1),))


def terms_of(size: Size) -> tuple[tuple[Monomial, int], ...]:
    return size.terms if isinstance(size, Polynomial) else (((), size),)


def symbols_of(size: Size) -> list[str]:
    return sorted({name for names, _ in terms_of(size) for name in names})


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def substitute(size: Size, values: Mapping[str, Size]) -> Size:
    result: Size = 0
    for names, factor in terms_of(size):
        result = result + factor * product(values.get(name, symbol(name)) for name in names)
    return result


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Size:
    factors: Counter[Monomial] = Counter()
    for names, factor in terms:
        factors[names] += factor
    kept = sorted((term for term in factors.items() if term[1]), key=lambda term: (-len(term[0]), term[0]))
    return Polynomial(tuple(kept)) if any(names for names, _ in kept) else factors[()]
