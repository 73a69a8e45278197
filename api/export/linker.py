"""Copies the definitions that some code needs out of this package's own source, as the text of one module."""

from __future__ import annotations

import ast
import importlib.util
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

Symbol = tuple[str, str]  # a module, and a name at its top level
_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)
_UNCALLED = ("__repr__", "__str__")


class Import(NamedTuple):
    """`from module import name as alias`, or `import name as alias` if there is no module."""

    module: str
    name: str
    alias: str

    @property
    def clause(self) -> str:
        return self.name if self.alias == self.name.partition(".")[0] else f"{self.name} as {self.alias}"


class Source:
    """A module's imports and its other statements. Only `runtime` is sure to need all the methods of its classes."""

    def __init__(self, name: str, text: str) -> None:
        tree = ast.parse(text)
        self.name, self.lines, self.doc = name, text.splitlines(keepends=True), ast.get_docstring(tree) or ""
        self.whole_classes = name.startswith("paralang.runtime.") and ".serve." not in name
        self.imports = {found.alias: found for node in tree.body for found in _imports(node, name)}
        self.statements = [node for node in tree.body[bool(self.doc) :] if not any(_imports(node, name))]
        self.defines = {name: node for node in self.statements for name in _bound_by(node)}

    def span(self, node: ast.stmt) -> range:
        """The indices of a statement's lines, with the comments and blank lines above it."""
        start = min(part.lineno for part in (node, *getattr(node, "decorator_list", ()))) - 1
        while start and self.lines[start - 1].strip()[:1] in ("", "#"):
            start -= 1
        return range(start, node.end_lineno or start)


@cache
def source_of(module: str) -> Source:
    spec = importlib.util.find_spec(module)
    assert spec and spec.origin, module
    return Source(module, Path(spec.origin).read_text(encoding="utf-8"))


class Linked(NamedTuple):
    imports: str
    definitions: str


def link(code: str, homes: Sequence[str], public: Iterable[str]) -> Linked:
    """What `code` needs beside it, if it uses, or makes `public`, top-level names of the modules `homes`."""
    root = Source("", code)
    homes_of = {name: home for home in reversed(homes) for name in source_of(home).defines}
    used = {node.id for statement in root.statements for node in ast.walk(statement) if isinstance(node, ast.Name)}
    borrowed = [(homes_of[name], name) for name in sorted({*used, *public} & homes_of.keys() - root.defines.keys())]
    linker = _Linker(root)
    linker.gather(borrowed)
    return linker.result(borrowed)


class _Linker:
    def __init__(self, root: Source) -> None:
        self._root = root
        self._kept: set[ast.stmt] = set()
        self._modules: set[str] = set()
        self._external = set(root.imports.values())
        accesses = (node for top in root.statements for node in ast.walk(top) if isinstance(node, ast.Attribute))
        self._attributes = {node.attr for node in accesses if getattr(node.value, "id", None) in root.defines}
        self._methods: list[tuple[Source, ast.FunctionDef]] = []  # left out, unless their name turns up

    def gather(self, symbols: Iterable[Symbol]) -> None:
        for module, name in symbols:
            self._need(source_of(module), name)
        while called := [(source, method) for source, method in self._methods if method.name in self._attributes]:
            self._methods = [pair for pair in self._methods if pair not in called]
            for source, method in called:
                self._read(source, method)

    def result(self, borrowed: Sequence[Symbol]) -> Linked:
        sources = self._in_order()
        taken = {*self._root.defines, *(found.alias for found in self._external)}
        defined = [(s.name, name) for s in sources for name, node in s.defines.items() if node in self._kept]
        names: dict[Symbol, str] = {}
        for module, name in dict.fromkeys([*borrowed, *defined]):
            names[module, name] = f"{name}_of_{module.rpartition('.')[2]}" if name in taken else name
            taken.add(names[module, name])
        return Linked(_import_lines(self._external), "\n\n".join(self._text(source, names) for source in sources))

    def _need(self, source: Source, name: str) -> None:
        if name in source.defines:
            self._keep(source, source.defines[name])
        elif (found := source.imports.get(name)) and found.module.startswith("paralang."):
            self._need(source_of(found.module), found.name)
        elif found:
            self._external.add(found)

    def _keep(self, source: Source, statement: ast.stmt) -> None:
        if statement in self._kept:
            return
        self._kept.add(statement)
        self._read(source, statement)
        if source.name not in self._modules:
            self._modules.add(source.name)
            for effect in (node for node in source.statements if source.whole_classes and not _bound_by(node)):
                self._keep(source, effect)

    def _read(self, source: Source, node: ast.AST) -> None:
        if isinstance(node, ast.Name):
            self._need(source, node.id)
        elif isinstance(node, ast.Attribute) and not source.whole_classes:
            self._attributes.add(node.attr)
        for child in ast.iter_child_nodes(node):
            if isinstance(node, ast.ClassDef) and isinstance(child, ast.FunctionDef) and _is_optional(source, child):
                self._methods.append((source, child))
            else:
                self._read(source, child)

    def _in_order(self) -> list[Source]:
        """Each module after those that it imports."""
        ordered: dict[str, Source] = {}

        def visit(module: str) -> None:
            if module in self._modules and module not in ordered:
                for found in source_of(module).imports.values():
                    visit(found.module)
                ordered[module] = source_of(module)

        for module in sorted(self._modules, key=lambda name: (not source_of(name).whole_classes, name)):
            visit(module)
        return list(ordered.values())

    def _text(self, source: Source, names: dict[Symbol, str]) -> str:
        kept = [node for node in source.statements if node in self._kept]
        local = {name: names.get(_origin(source, name), name) for name in (*source.defines, *source.imports)}
        lines = _renamed(source.lines, kept, {old: new for old, new in local.items() if old != new})
        dropped = {i for owner, method in self._methods if owner is source for i in source.span(method)}
        body = "".join(lines[i] for node in kept for i in source.span(node) if i not in dropped)
        heading = "".join(f"# {line}".rstrip() + "\n" for line in f"--- {source.name} ---\n{source.doc}".splitlines())
        return f"{heading}\n{body.lstrip()}"


def _origin(source: Source, name: str) -> Symbol:
    found = source.imports.get(name)
    if found and found.module.startswith("paralang."):
        return _origin(source_of(found.module), found.name)
    return source.name, name


def _is_optional(source: Source, method: ast.FunctionDef) -> bool:
    return not source.whole_classes and (not method.name.startswith("__") or method.name in _UNCALLED)


def _imports(node: ast.stmt, module: str) -> Iterator[Import]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        for alias in node.names:
            home = "." * getattr(node, "level", 0) + getattr(node, "module", "")
            home = importlib.util.resolve_name(home, module.rpartition(".")[0])
            yield Import(home, alias.name, alias.asname or alias.name.partition(".")[0])


def _bound_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, _DEFINITIONS):
        return [statement.name]
    targets = [statement.target] if isinstance(statement, ast.AnnAssign) else getattr(statement, "targets", [])
    names = (node for target in targets for node in ast.walk(target) if isinstance(node, ast.Name))
    return [name.id for name in names if isinstance(name.ctx, ast.Store)]


def _renamed(lines: Sequence[str], statements: Sequence[ast.stmt], new_names: dict[str, str]) -> list[str]:
    """Changes variables only, and leaves attributes, strings and comments."""
    encoded = [line.encode() for line in lines]  # columns count bytes
    places = []
    for statement in statements:
        if isinstance(statement, _DEFINITIONS):
            column = encoded[statement.lineno - 1].index(b" ") + 1
            places.append((statement.lineno - 1, column, statement.name))
        for node in ast.walk(statement):
            if isinstance(node, ast.Name | ast.arg):
                places.append((node.lineno - 1, node.col_offset, node.id if isinstance(node, ast.Name) else node.arg))
    for line, column, old in sorted((place for place in places if place[2] in new_names), reverse=True):
        encoded[line] = encoded[line][:column] + new_names[old].encode() + encoded[line][column + len(old.encode()) :]
    return [line.decode() for line in encoded]


def _import_lines(imports: Iterable[Import]) -> str:
    clauses: dict[str, list[str]] = defaultdict(list)
    for found in sorted(imports):
        clauses[found.module].append(found.clause)
    plain = [f"import {clause}\n" for clause in clauses.pop("", [])]
    return "".join([*plain, *(f"from {module} import {', '.join(names)}\n" for module, names in clauses.items())])
