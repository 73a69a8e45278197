"""A trained model as one safetensors file: its arrays by path, and everything else as JSON in the metadata."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from ...dsl.morphism import Morphism
from ...dsl.program import CheckedProgram
from ...ir.sizes import product
from ...ir.types import NODES
from ...runtime.errors import InputError
from ..data.columns import Array
from ..data.dataset import stored_axis
from ..data.encoding import Encoding
from ..data.files import replacing
from ..tasks.ports import ports_of, result_of
from ..tasks.problem import tied_to_rows
from ..tasks.task import CLASSES, LABELS, LINKS, VALUES, Task
from .trained import Anchor, Trained

FORMAT, VERSION = "paralang", 1
_ANCHOR = "#anchor"  # JSON too, but as an array: millions of ids would not fit in the metadata
_PLAIN_FIELDS = ("dtype", "options", "metrics", "baseline", "metric", "history", "best_epoch", "stopped")

# The layout of the JSON: a tuple lists alternatives, a list has any length, and the key `str` stands for any key.
_TEXT, _METRICS = (str, None), dict.fromkeys(("val", "test"), {str: float})
_COLUMN = {"name": str, "categories": ([str], None), "shift": float, "scale": float, "fill": float}
_ROWS = {"ids": ([str], None), "edges": _TEXT}
_OPTIONS = {  # each may be absent
    **dict.fromkeys(("id", "graph", "weight"), _TEXT),
    **dict.fromkeys(("endpoints", "target"), [str]),
    **dict.fromkeys(("directed", "asked_directed"), (True, False, None)),
}
_DESCRIPTION = {
    "source": str,
    "diagram": str,
    "settings": dict,
    "task": {
        "kind": (CLASSES, LABELS, VALUES, LINKS),
        "axis": list,
        "names": [str],
        "width": int,
        "shift": [float],
        "scale": [float],
    },
    "encodings": {str: {"kind": ("array", "indices", "columns", "degrees"), "shape": [int], "columns": [_COLUMN]}},
    "dtype": ("float32", "float64"),
    "options": dict,
    "metrics": _METRICS,
    "baseline": _METRICS,
    "metric": _TEXT,
    "history": [{str: (int, float)}],
    "best_epoch": int,
    "stopped": _TEXT,
}


def save(model: Trained, path: Path) -> None:
    description = {
        "source": model.diagram.source(),
        "diagram": model.diagram.name,
        "settings": dict(model.diagram.bound),
        "task": vars(model.task) | {"axis": stored_axis(model.task.axis)},
        "encodings": {name: asdict(encoding) for name, encoding in model.encodings.items()},
        **{name: getattr(model, name) for name in _PLAIN_FIELDS},
    }
    arrays = {name: np.array(array, model.dtype, order="C") for name, array in model.params.items()}
    if model.anchor != Anchor():
        arrays[_ANCHOR] = np.frombuffer(json.dumps(vars(model.anchor)).encode(), np.uint8)
    text = json.dumps(description, default=lambda number: number.tolist())  # a setting may be NumPy's
    metadata = {"format": FORMAT, "version": str(VERSION), "model": text, "sha256": digest(text, arrays)}
    with replacing(path) as file:
        file.write(safetensors.numpy.save(arrays, metadata))


def load(path: Path) -> Trained:
    text, arrays = _read(path)
    try:
        return _restored(text, arrays, str(path))
    except (
        ValueError,
        LookupError,
        TypeError,
        RecursionError,
    ) as error:  # the checksum holds, so another program wrote or edited it
        raise InputError(f"{path} is damaged: {error}") from None


def _restored(text: str, arrays: dict[str, Array], name: str) -> Trained:
    saved = _checked(json.loads(text), _DESCRIPTION)
    _checked(saved["options"], {key: _OPTIONS.get(key) for key in saved["options"]})
    rows = _checked(json.loads(arrays.pop(_ANCHOR).tobytes()), _ROWS) if _ANCHOR in arrays else {}
    diagram = CheckedProgram.loads(saved["source"], name=name).diagram(saved["diagram"]).bind(saved["settings"])
    model = Trained(
        diagram=diagram,
        params=_parameters(diagram, arrays, saved["dtype"]),
        task=Task.restored(saved["task"]),
        encodings={port: Encoding.restored(encoding) for port, encoding in saved["encodings"].items()},
        anchor=Anchor(**rows),
        **{field: saved[field] for field in _PLAIN_FIELDS},
    )
    _check_parts_agree(model)
    return model


def _checked(saved: Any, layout: Mapping[str, Any]) -> Any:
    if not _fits(saved, layout):
        wrong = [key for key in layout if isinstance(saved, dict) and not _fits(saved.get(key, ...), layout[key])]
        raise InputError(f"its {wrong[0] if wrong else 'description'} is not as `para train` writes it")
    return saved


def _fits(value: Any, layout: Any) -> bool:
    if isinstance(layout, tuple):
        return any(_fits(value, choice) for choice in layout)
    if isinstance(layout, list):
        return isinstance(value, list) and all(_fits(item, layout[0]) for item in value)
    if isinstance(layout, dict):
        has_keys = isinstance(value, dict) and (str in layout or value.keys() == layout.keys())
        return has_keys and all(_fits(item, layout.get(str) or layout[key]) for key, item in value.items())
    return type(value) is layout if isinstance(layout, type) else value == layout


def _parameters(diagram: Morphism, arrays: Mapping[str, Array], dtype: str) -> dict[str, Array]:
    network = diagram.network(False)
    variables = {**network.params, **network.state}
    for path, variable in variables.items():
        type_, array = variable.value.type, arrays.get(path)
        rows = int(type_.rows is not None)
        if array is None or array.dtype != dtype or array.ndim < rows or array.shape[rows:] != type_.shape:
            raise InputError(f"it lacks `{path}` as {dtype} of the type {type_}")
    return {path: arrays[path] for path in variables}


def _check_parts_agree(model: Trained) -> None:
    task, (axis, shape) = model.task, result_of(model.diagram)
    names = 2 if task.has_classes and task.width == 1 else task.width
    is_scaled = len(task.shift) == len(task.scale) in (0, task.width)
    if (task.axis, task.width, len(task.names)) != (axis, product(shape), names) or not is_scaled:
        raise InputError("its task does not fit its diagram")
    if model.encodings.keys() != {port.key for port in ports_of(model.diagram)}:
        raise InputError("its encodings do not fit its diagram")
    for encoding in model.encodings.values():
        is_whole = encoding.kind != "columns" or sum(len(code.names) for code in encoding.columns) == encoding.width > 0
        if not is_whole or not all(code.scale and code.names for code in encoding.columns):
            raise InputError("its encodings do not fit its diagram")
    on_nodes = [path for path, rows in tied_to_rows(model.diagram).items() if rows == NODES]
    if any(len(model.params[path]) != len(model.anchor.ids or ()) for path in on_nodes):
        raise InputError("its node ids do not fit its parameters")


def _read(path: Path) -> tuple[str, dict[str, Array]]:
    if not path.is_file():
        raise InputError(f"{path}: there is no such model file")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            _check_version(path, metadata)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is no dict)
    except (safetensors.SafetensorError, TypeError) as error:
        raise InputError(f"{path} is damaged, or is not a model from `para train -o` ({error})") from None
    if metadata.get("sha256") != digest(metadata.get("model", ""), arrays):
        raise InputError(f"{path} is damaged: its content does not match its checksum")
    return metadata["model"], arrays


def _check_version(path: Path, metadata: Mapping[str, str]) -> None:
    version = metadata.get("version", "")
    if metadata.get("format") != FORMAT or not version.isdecimal():
        raise InputError(f"{path} is a safetensors file, but not a model from `para train -o`")
    if int(version) > VERSION:
        raise InputError(
            f"{path} has the newer format version {version}, and this paralang reads version {VERSION}. "
            "Upgrade paralang"
        )


def digest(text: str, arrays: Mapping[str, Array]) -> str:
    hashed = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        hashed.update(f"{name} {array.dtype} {array.shape}".encode())
        hashed.update(array.tobytes())
    return hashed.hexdigest()
