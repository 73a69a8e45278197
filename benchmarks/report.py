"""The table that a run prints."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

UNITS = {"train": "ms", "infer": "ms", "memory": "MB", "cold": "s", "warm": "s", "check": "s"}


@dataclass
class Row:
    """One figure of one workload, on every side. Smaller values are better."""

    workload: str
    figure: str
    required: float
    values: dict[str, float] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)

    def ratios(self) -> dict[str, float]:
        """The best peer's value over ours, for each of our sides."""
        peers = [value for side, value in self.values.items() if not is_ours(side)]
        return {side: min(peers) / value for side, value in self.values.items() if peers and is_ours(side)}

    def holds(self) -> bool:
        """An emitted module is trained by its caller's code, so that ratio is shown but not required."""
        judged = [ratio for side, ratio in self.ratios().items() if (side, self.figure) != ("para-module", "train")]
        return not self.errors and all(ratio >= self.required for ratio in judged)

    def record(self) -> dict[str, Any]:
        return asdict(self) | {"unit": UNITS[self.figure], "ratios": self.ratios(), "holds": self.holds()}


def is_ours(side: str) -> bool:
    return side.startswith("para")


def show(title: str, rows: list[Row], console: Console) -> None:
    sides = _in_order(side for row in rows for side in (*row.values, *row.errors))
    table = Table("workload", "figure", title=title, box=box.MARKDOWN)
    for heading in (*sides, "ratio", "required", ""):
        table.add_column(heading, justify="right")
    for row in sorted(rows, key=lambda row: list(UNITS).index(row.figure)):
        ratios = row.ratios()
        table.add_row(
            row.workload,
            f"{row.figure}, {UNITS[row.figure]}",
            *("failed" if side in row.errors else _number(row.values.get(side)) for side in sides),
            " / ".join(_number(ratios[side]) for side in _in_order(ratios)),
            f"{row.required:.3g}",
            "MISSED" if not row.holds() else "ok" if ratios else "",
        )
    console.print(table)
    for row in rows:
        for side, error in row.errors.items():
            console.print(f"{row.workload}, {row.figure}, {side}: {error}", markup=False)


def _in_order(sides: Iterable[str]) -> list[str]:
    return sorted(dict.fromkeys(sides), key=is_ours)


def _number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"
