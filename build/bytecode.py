"""Compiles the Python side of the npm package. `runtime.mjs` runs this in Pyodide, since bytecode is per version."""

import ast
import marshal
from collections.abc import Iterator
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import MAGIC_NUMBER, resolve_name
from pathlib import Path

import shipped
import trimming


def compile_source(source: str | ast.Module, filename: str, optimize: int = 0) -> bytes:
    """A `.pyc` file. It has no timestamp, so that builds are repeatable."""
    code = compile(source, filename, "exec", dont_inherit=True, optimize=optimize)
    return MAGIC_NUMBER + bytes(12) + marshal.dumps(code)


def compile_libraries(folder: str) -> dict[str, bytes]:
    """Every file under `folder` that the wanted modules can import, directly or not, by its path in the archive."""
    root = Path(folder)
    files: dict[str, bytes] = {}
    waiting, seen = shipped.IMPORTABLE + shipped.UNSEEN, set()
    while waiting:
        module = waiting.pop()
        if not module or module in seen or _is_left_out(module):
            continue
        seen.add(module)
        waiting.append(module.rpartition(".")[0])
        if (path := _find(root, module)) is None:
            continue  # built in, for another platform, or a name inside a module
        name = path.relative_to(root).as_posix()
        if path.suffix != ".py":
            files[name] = path.read_bytes()
            continue
        tree = ast.parse(shipped.REPLACED.get(module, path.read_bytes()))
        package = module if path.stem == "__init__" else module.rpartition(".")[0]
        waiting += _imports(tree, package)
        trimming.remove(tree, shipped.REMOVED.get(module, []))
        if module in shipped.DEFERRED:
            trimming.defer(tree, shipped.DEFERRED[module], is_package=module == package)
        files[f"{name}c"] = compile_source(tree, name, optimize=2)  # without docstrings
    return dict(sorted(files.items()))


def _is_left_out(module: str) -> bool:
    return any(f"{module}.".startswith(f"{name}.") for name in shipped.LEFT_OUT)


def _find(root: Path, module: str) -> Path | None:
    stem = module.replace(".", "/")
    paths = (root / f"{stem}{ending}" for ending in ("/__init__.py", ".py", EXTENSION_SUFFIXES[0]))
    return next((path for path in paths if path.is_file()), None)


def _imports(node: ast.AST, package: str) -> Iterator[str]:
    """Every name that might be a module which `node` imports when it runs."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        base = resolve_name("." * node.level + (node.module or ""), package)
        yield from (f"{base}.{alias.name}" for alias in node.names)
    else:
        children = node.orelse if isinstance(node, ast.If) and _never_true(node.test) else ast.iter_child_nodes(node)
        for child in children:
            if not isinstance(child, ast.expr):
                yield from _imports(child, package)


def _never_true(test: ast.expr) -> bool:
    return ast.unparse(test).endswith(("TYPE_CHECKING", "== '__main__'"))
