"""A trained model as one safetensors file: its arrays by path, and everything else as JSON in the metadata."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

import numpy as np
import safetensors.numpy

from paralang.dsl.program import Program
from paralang.learn.columns import Array
from paralang.learn.encoding import Encoding
from paralang.learn.files import replacing
from paralang.learn.task import Task
from paralang.learn.trained import Anchor, Trained
from paralang.runtime.graph import InputError

FORMAT, VERSION = "paralang", 1
_ANCHOR = "#anchor"  # JSON too, but as an array: millions of ids would not fit in the metadata
_PLAIN_FIELDS = ("dtype", "options", "metrics", "baseline", "metric", "history", "best_epoch", "stopped")


def save(model: Trained, path: Path) -> None:
    description = {
        "source": model.diagram.source(),
        "diagram": model.diagram.name,
        "settings": dict(model.diagram.bound),
        "task": asdict(model.task),
        "encodings": {name: asdict(encoding) for name, encoding in model.encodings.items()},
        **{name: getattr(model, name) for name in _PLAIN_FIELDS},
    }
    arrays = {name: np.array(array, model.dtype, order="C") for name, array in model.params.items()}
    if model.anchor != Anchor():
        arrays[_ANCHOR] = np.frombuffer(json.dumps(vars(model.anchor)).encode(), np.uint8)
    text = json.dumps(description)
    metadata = {"format": FORMAT, "version": str(VERSION), "model": text, "sha256": digest(text, arrays)}
    with replacing(path) as file:
        file.write(safetensors.numpy.save(arrays, metadata))


def load(path: Path) -> Trained:
    text, arrays = _read(path)
    saved = json.loads(text)
    anchor = Anchor(**json.loads(arrays.pop(_ANCHOR).tobytes())) if _ANCHOR in arrays else Anchor()
    diagram = Program.loads(saved["source"], name=str(path)).diagram(saved["diagram"]).bind(saved["settings"])
    network = diagram.network(False)
    return Trained(
        diagram=diagram,
        params={name: arrays[name] for name in (*network.params, *network.state)},
        task=Task.restored(saved["task"]),
        encodings={name: Encoding.restored(encoding) for name, encoding in saved["encodings"].items()},
        anchor=anchor,
        **{name: saved[name] for name in _PLAIN_FIELDS},
    )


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
