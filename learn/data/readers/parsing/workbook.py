"""A sheet of an Excel workbook as the CSV that shows its values, with a line for each of its rows."""

from __future__ import annotations

import csv
import io
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError, iterparse

from .....runtime.errors import InputError, optional
from .....runtime.serve.columns import folded, listing
from ...source import container, open_bytes, reading


def sheet_names(path: Path) -> list[str]:
    with _opened(path) as book:
        return [sheet.title for sheet in _visible(book)]


def sheet_as_csv(path: Path, is_header: Callable[[list[str]], bool]) -> tuple[str, tuple[str, ...]]:
    """With a note on the other sheets. `book.xlsx/People` is that sheet."""
    file, name = container(path)
    with _opened(file) as book:
        if not (shown := _visible(book)) and not name:
            raise InputError(f"{file} is empty")
        names = [sheet.title for sheet in shown]
        sheets = (
            [each for each in book.worksheets if folded(each.title) == folded(name)]
            if name
            else _likeliest(shown, is_header)
        )
        if len(sheets) != 1:
            raise InputError(
                f"{file} has the sheets {listing(names)}. Name one, as in {file}/{next(iter(names), 'NAME')}"
            )
        rows = [list(map(_cell, row)) for row in _values(sheets[0])]
        merged = _merged_ranges(sheets[0], path)
    others = [] if name else [other for other in names if other != sheets[0].title]
    notes = (f"{file}: read the sheet {sheets[0].title}, and left out {listing(others)}",) if others else ()
    width = max(map(len, rows), default=0)
    for row in rows:
        row += [""] * (width - len(row)) if any(row) else []
    _fill_merged(rows, merged)
    used = [i for i in range(width) if any(row[i] for row in rows if i < len(row))] or [0]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(row[used[0] : used[-1] + 1] for row in rows)
    return text.getvalue(), notes


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    openpyxl = optional("openpyxl", "excel", "reading a workbook")
    with (
        reading(path, "a workbook", LookupError, TypeError, ParseError),
        warnings.catch_warnings(action="ignore"),  # of styles and extensions that it does not keep
        open_bytes(path) as stream,
        closing(openpyxl.load_workbook(stream, read_only=True, data_only=True)) as book,
    ):
        yield book


def _values(sheet: Any) -> Iterator[tuple[Any, ...]]:
    sheet.reset_dimensions()  # some programs write too small a size, which would cut the table short
    return sheet.iter_rows(values_only=True)


def _visible(book: Any) -> list[Any]:
    shown = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
    return [sheet for sheet in shown if any(cell is not None for row in _values(sheet) for cell in row)]


def _likeliest(sheets: list[Any], is_header: Callable[[list[str]], bool]) -> list[Any]:
    """Those whose top has the header that is looked for, or else the shape of a table, and not that of notes."""
    tops = {sheet: [list(map(_cell, row)) for row in islice(_values(sheet), 20)] for sheet in sheets}
    tables = [sheet for sheet, rows in tops.items() if sum(sum(map(bool, row)) > 1 for row in rows) > 1]
    return [sheet for sheet in tables if any(map(is_header, tops[sheet]))] or tables or sheets


def _cell(value: Any) -> str:
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**63:
        value = int(value)
    return "" if value is None else re.sub(r"[\r\n]+", " ", value) if isinstance(value, str) else str(value)


def _merged_ranges(sheet: Any, path: Path) -> list[tuple[int, int, int, int]]:
    """From the sheet's XML, as openpyxl does not stream them. A formula that has no result is refused on the way."""
    bounds, ranges = optional("openpyxl.utils", "excel", "reading a workbook").range_boundaries, []
    with sheet._get_source() as stream:
        for _, element in iterparse(stream):
            space, _, tag = element.tag.rpartition("}")
            if tag == "mergeCell":
                ranges.append(bounds(element.get("ref")))
            elif tag == "row":
                element.clear()
            elif tag == "c" and _lacks_result(element, space + "}"):
                raise InputError(
                    f"{path}: the formula in {element.get('r')} was never calculated. "
                    "Open the workbook in a spreadsheet and save it"
                )
    return ranges


def _lacks_result(cell: Any, space: str) -> bool:
    return cell.find(f"{space}f") is not None and cell.get("t", "n") == "n" and not cell.findtext(f"{space}v")


def _fill_merged(rows: list[list[str]], ranges: list[tuple[int, int, int, int]]) -> None:
    """A merged cell's value holds for all that it covers, unless it is a title, or heads a group of columns."""
    width, filled = max(map(len, rows), default=0), [sum(map(bool, row)) for row in rows]
    header = next((number for number, count in enumerate(filled, 1) if count > 1), 0)
    has_groups = False
    for left, top, right, bottom in ranges:
        if top > len(rows) or filled[top - 1] < 2 or left > width:
            continue
        has_groups = has_groups or (top == bottom == header and right > left)
        for row in rows[top - 1 : bottom]:
            row += [""] * (width - len(row))
            row[left - 1 : right] = [rows[top - 1][left - 1]] * len(row[left - 1 : right])
    below = rows[header] if has_groups and header < len(rows) else []
    if any(below) and not any(re.fullmatch(r"-?[\d.]+", cell) for cell in below):
        rows[header] = [own or group for own, group in zip(below, rows[header - 1], strict=True)]
        rows[header - 1] = []
