"""The files of `runtime/` as one text. They import nothing else of ours, and no two define the same name."""

import ast
from collections import defaultdict
from collections.abc import Iterable
from importlib.resources import files
from importlib.util import resolve_name
from typing import NamedTuple

from paralang.export.text import comment


class Joined(NamedTuple):
    imports: str
    definitions: str


def joined_runtime(modules: Iterable[str]) -> Joined:
    """These modules of the runtime, such as `cpu.tiles`, each after those that it imports."""
    texts: dict[str, str] = {}
    external: dict[str | None, set[str]] = defaultdict(set)  # names by module; None for a plain `import`

    def visit(module: str) -> None:
        package, _, name = module.rpartition(".")
        text = files(package).joinpath(f"{name}.py").read_text(encoding="utf-8")
        tree = ast.parse(text)
        imports = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
        for node in imports:
            if not (isinstance(node, ast.ImportFrom) and node.level):
                external[getattr(node, "module", None)].update(map(ast.unparse, node.names))
            elif (needed := resolve_name(f"{'.' * node.level}{node.module}", package)) not in texts:
                visit(needed)
        body = "\n".join(text.split("\n")[(imports or tree.body[:1])[-1].end_lineno :])
        texts[module] = f"# --- {module} ---\n{comment(ast.get_docstring(tree) or '')}\n{body.lstrip()}"

    for module in modules:
        visit(f"paralang.runtime.{module}")
    future = external.pop("__future__")
    lines = [f"from __future__ import {', '.join(future)}", *(f"import {name}" for name in sorted(external.pop(None)))]
    lines += sorted(f"from {module} import {', '.join(sorted(names))}" for module, names in external.items())
    return Joined("".join(f"{line}\n" for line in lines), "\n\n".join(texts.values()))
