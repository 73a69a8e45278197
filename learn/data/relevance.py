"""Which columns of a table are features, when the user does not say."""

import re

import numpy as np

from ...runtime.serve.columns import Column, Table, folded, listing

_ID_WORDS = {"id", "ids", "uid", "uuid", "guid", "idx"}
_ID_NAMES = {"", "index", "key", "row", "node", "userid", "nodeid"}
_SERIAL_WORDS = {"key", "no", "nr", "number", "code"}
_NAME_WORDS = {"name", "title", "username", "surname", "firstname", "lastname", "email", "url"}
_DATE = re.compile(r"(\d{1,4}([-/.])\d{1,2}\2\d{1,4}|\d{1,2}[ -][a-z]{3,9}[ -]\d{2,4})([ t]\d.*)?")
MOST_CATEGORIES = 1000


def features_of(table: Table) -> tuple[Table, list[str]]:
    """The table with only its features in use, and a note on what was left out."""
    left_out: dict[str, list[Column]] = {}
    for column in table.columns:
        if reason := _why_no_feature(column):
            left_out.setdefault(reason, []).append(column)
    reasons = [f"{listing(column.name for column in columns)} ({why})" for why, columns in left_out.items()]
    kept = table.without(column for columns in left_out.values() for column in columns)
    return kept, [f"left out of the features: {'; '.join(reasons)}"] if reasons else []


def names_rows(column: Column) -> bool:
    """Whether the column tells the rows apart, and is no measurement."""
    if len(column.coded()[1]) < len(column.values) or column.blank().any():
        return False
    words = _words(column.name)
    return not column.is_numeric or _is_id(words) or words[-1] in _SERIAL_WORDS or _counts_rows(column)


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", folded(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def _is_id(words: list[str]) -> bool:
    return " ".join(words) in _ID_NAMES or words[0] == "unnamed" or not _ID_WORDS.isdisjoint([words[0], words[-1]])


def _why_no_feature(column: Column) -> str | None:
    if column.enumerated:
        return None
    if _is_id(words := _words(column.name)):
        return "an id"
    if column.blank().all():
        return "empty"
    if column.is_numeric:
        return (
            "a serial number" if (words[-1] in _SERIAL_WORDS or _counts_rows(column)) and names_rows(column) else None
        )
    codes, texts = column.coded()
    filled, distinct = int((texts != "")[codes].sum()), int((texts != "").sum())
    if len(texts) == 1:
        return "the same in every row"
    if all(_DATE.fullmatch(folded(text)) for text in texts[:100] if text):
        return "a date"
    if _NAME_WORDS & set(words) and (len(words) == 1 or distinct > filled / 4):
        return "a name"
    if distinct == filled > 2 or distinct > min(max(20, filled / 2), MOST_CATEGORIES):
        return "too many distinct texts"
    return None


def _counts_rows(column: Column) -> bool:
    values = column.numbers()
    if len(values) < 10 or values.min() not in (0, 1) or values.max() != values.min() + len(values) - 1:
        return False
    return bool((np.diff(np.sort(values)) == 1).all())
