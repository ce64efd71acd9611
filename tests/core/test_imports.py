"""The same core files run in CPython and in Pyodide."""

import ast
import sys

from support.paths import ROOT

PURE = ("core", "families", "prompt")


def test_the_core_imports_only_the_standard_library_numpy_and_jinja2():
    allowed = {*sys.stdlib_module_names, "numpy", "jinja2", "inlaid.errors", *(f"inlaid.{name}" for name in PURE)}
    files = [path for name in PURE for path in (ROOT / "py/inlaid" / name).rglob("*.py")]
    assert len(files) > 30
    for path in files:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    name = ".".join(filter(None, [getattr(node, "module", None), alias.name])).split(".")
                    assert ".".join(name[: 2 if name[0] == "inlaid" else 1]) in allowed, (path, name)


RUNNER = """
import sys, types
sys.modules["prompt"] = types.ModuleType("prompt")
ran = 0
for name, source in SOURCES.items():
    module = sys.modules[f"prompt.{name}"] = types.ModuleType(f"prompt.{name}")
    setattr(sys.modules["prompt"], name, module)
    exec(compile(source, name, "exec"), vars(module))
    for test in [value for key, value in vars(module).items() if key.startswith("test_")]:
        test()
        ran += 1
assert (sys.platform, ran) == ("emscripten", EXPECTED), (sys.platform, ran)
"""


def test_the_prompt_engines_tests_pass_inside_pyodide(node, tiny_folder, tmp_path):
    """A family file is Python that the worker runs, so it can carry them in."""
    sources = {path.stem: path.read_text() for path in sorted((ROOT / "tests/prompt").glob("*.py"))}
    expected = sum(source.count("\ndef test_") for source in sources.values())
    assert expected > 40
    (tmp_path / "tests.py").write_text(f"SOURCES, EXPECTED = {sources!r}, {expected}\n{RUNNER}")
    node.processor(tiny_folder, families=[tmp_path / "tests.py"])
