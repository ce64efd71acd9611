"""The same core files run in CPython and in Pyodide."""

import ast
import sys

import pytest

from support.paths import ROOT

# What each package may import of Inlaid's, beside itself and the errors. Nothing runs upward.
BELOW = {"prompt": (), "core": ("prompt",), "families": ("core", "prompt")}


@pytest.mark.parametrize("package", BELOW)
def test_a_pure_package_imports_only_what_is_below_it_the_standard_library_numpy_and_jinja2(package):
    ours = (f"inlaid.{name}" for name in (package, "errors", *BELOW[package]))
    allowed = {*sys.stdlib_module_names, "numpy", "jinja2", *ours}
    files = list((ROOT / "py/inlaid" / package).rglob("*.py"))
    assert len(files) > 10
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
