"""What the npm package's Python can import, and the edits that make its libraries start sooner."""

import ast

# What the core and family files may import. Whatever these can import in turn comes along.
IMPORTABLE = """
    abc base64 binascii bisect collections contextlib copy dataclasses datetime difflib enum functools gc hashlib heapq
    importlib itertools json math operator pkgutil random re string struct threading time traceback types typing
    urllib.parse weakref __future__ numpy jinja2 jinja2.ext jinja2.meta jinja2.sandbox pyodide.ffi
""".split()

# Imported from C, from JavaScript or by a computed name, where no import statement shows it.
UNSEEN = """
    encodings.ascii encodings.latin_1 encodings.unicode_escape encodings.raw_unicode_escape encodings.utf_8
    encodings.utf_8_sig encodings.utf_16 encodings.utf_16_le encodings.utf_32_le _strptime
    _pyodide._future_helper _pyodide.docstring _pyodide.jsbind pyodide._package_loader pyodide.code
    numpy._core._dtype numpy._core._exceptions numpy._core._internal numpy._core._methods numpy._core.printoptions
""".split()

WANTED = IMPORTABLE + UNSEEN

LEFT_OUT = """
    pydoc doctest unittest pdb argparse email http xml multiprocessing tarfile
    numpy.random numpy.fft numpy.testing numpy.f2py numpy.polynomial numpy.ctypeslib numpy.core
    numpy._core._multiarray_tests markupsafe._speedups
""".split()


def is_left_out(module: str) -> bool:
    return any(f"{module}.".startswith(f"{name}.") for name in LEFT_OUT)


def trim(module: str, tree: ast.Module) -> ast.Module:
    return tree
