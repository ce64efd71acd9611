"""Applies the edits that `shipped.py` lists. An edit that no longer fits its library stops the build."""

import ast
import re
from collections.abc import Iterator

Import = ast.Import | ast.ImportFrom
Function = ast.FunctionDef | ast.AsyncFunctionDef

# Ends a package's `__init__`, so that a deferred name is imported when it is first asked for.
_LAZY_ATTRIBUTES = """
def __getattr__(name, _otherwise=globals().get("__getattr__")):
    from importlib import import_module
    if name in _DEFERRED:
        module, attribute = _DEFERRED[name]
        found = import_module(module, __name__)
        globals()[name] = found = getattr(found, attribute) if attribute else found
        return found
    if _otherwise:
        return _otherwise(name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
"""


def remove(tree: ast.Module, starts: list[str]) -> None:
    """Remove the top-level statements that begin with any of `starts`."""
    for start in starts:
        found = [(block, node) for block, node in _top_level(tree) if ast.unparse(node).startswith(start)]
        if not found:
            raise LookupError(f"no statement starts with {start!r}")
        for block, node in found:
            block[block.index(node)] = ast.copy_location(ast.Pass(), node)


def defer(tree: ast.Module, pattern: str, is_package: bool) -> None:
    """Move the top-level imports that match `pattern` into the functions that use them."""
    imports = dict(_take_imports(tree, pattern))
    if not imports:
        raise LookupError(f"no import matches {pattern!r}")
    for function in _outer_functions(tree):
        names = {node.id for node in ast.walk(function) if isinstance(node, ast.Name)}
        arguments = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
        start = 0 if ast.get_docstring(function) is None else 1
        function.body[start:start] = [imports[name] for name in sorted(imports.keys() & names - arguments)]
    if is_package:
        sources = {name: _source(node) for name, node in imports.items()}
        tree.body += ast.parse(f"_DEFERRED = {sources!r}\n{_LAZY_ATTRIBUTES}").body


def _top_level(parent: ast.Module | ast.If) -> Iterator[tuple[list[ast.stmt], ast.stmt]]:
    """Each statement that is outside everything but `if`, with the block that holds it."""
    for block in (parent.body, getattr(parent, "orelse", [])):
        for node in list(block):
            if isinstance(node, ast.If):
                yield from _top_level(node)
            else:
                yield block, node


def _take_imports(tree: ast.Module, pattern: str) -> Iterator[tuple[str, Import]]:
    """Remove the matching imports. Each comes back as the name it binds and a statement that binds only that."""
    for block, node in _top_level(tree):
        if not isinstance(node, Import):
            continue
        for alias in list(node.names):
            alone = (
                ast.Import([alias])
                if isinstance(node, ast.Import)
                else ast.ImportFrom(node.module, [alias], node.level)
            )
            if re.fullmatch(pattern, ".".join(filter(None, _source(alone)))):
                node.names.remove(alias)
                yield alias.asname or alias.name.partition(".")[0], ast.copy_location(alone, node)
        if not node.names:
            block[block.index(node)] = ast.copy_location(ast.Pass(), node)


def _source(node: Import) -> tuple[str, str | None]:
    """The module that a one-name import reads, and the attribute that it takes from it, if any."""
    name = node.names[0].name
    if isinstance(node, ast.Import):
        return name, None
    dots = "." * node.level
    return (dots + node.module, name) if node.module else (dots + name, None)


def _outer_functions(node: ast.AST) -> Iterator[Function]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, Function):
            yield child
        else:
            yield from _outer_functions(child)
