"""Packages that only an extra installs."""

import importlib
from typing import Any

from paralang.runtime.graph import InputError


def optional(module: str, extra: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise InputError(f'{purpose} needs {package}: run `pip install ".[{extra}]"` in a clone of paralang') from None
