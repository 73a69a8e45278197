"""The account that a reader keeps of its input: each part is taken, or is named as left out."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from .....runtime.serve.columns import listing


class Contents:
    """Named parts, such as a file's arrays, an element's attributes or a folder's files."""

    def __init__(self, title: str, parts: Mapping[str, Any] | None = None) -> None:
        self.title, self.parts = title, dict(parts or {})
        self._left_out: dict[str, dict[str, None]] = {}

    def name(self, *spellings: str) -> str | None:
        return next((name for name in spellings if name in self.parts), None)

    def take(self, *spellings: str) -> Any:
        """The part with the first of these names that occurs, if any."""
        name = self.name(*spellings)
        return None if name is None else self.parts.pop(name)

    def leave(self, names: Iterable[str], why: str = "not read") -> None:
        for name in names:
            self._left_out.setdefault(why, {})[name] = None

    def notes(self) -> list[str]:
        """Closes the account. What was not taken by now is left out."""
        self.leave(self.parts)
        reasons = [f"{listing(names)} ({why})" for why, names in self._left_out.items()]
        return [f"left out of {self.title}: {'; '.join(reasons)}"] if reasons else []
