"""Which library modules the npm package's Python has, and the edits that make them start sooner."""


def _names(text: str) -> list[str]:
    return text.split()


# What the core and family files may import. Whatever these can import in turn comes along.
IMPORTABLE = _names("""
    __future__ abc base64 binascii bisect collections contextlib copy dataclasses datetime difflib enum functools gc
    hashlib heapq importlib itertools json math operator pkgutil random re string struct threading time traceback types
    typing urllib.parse weakref jinja2 jinja2.ext jinja2.meta jinja2.sandbox numpy numpy.typing pyodide.ffi
""")

# Imported from C, from JavaScript or by a computed name, where no import statement shows it.
UNSEEN = _names("""
    encodings.ascii encodings.latin_1 encodings.raw_unicode_escape encodings.unicode_escape encodings.utf_8
    encodings.utf_8_sig encodings.utf_16 encodings.utf_16_be encodings.utf_16_le encodings.utf_32 encodings.utf_32_be
    encodings.utf_32_le _strptime asyncio _pyodide._future_helper _pyodide.docstring _pyodide.jsbind
    pyodide._package_loader pyodide.code numpy._core._exceptions numpy._core.printoptions
""")

# Reachable on paper only: for other platforms, in place of a built-in module, or for features that nothing here uses.
LEFT_OUT = _names("""
    _pydatetime _pydecimal _pylong _pyrepl argparse bz2 compression ctypes doctest email gzip http importlib.metadata
    importlib.readers importlib.resources logging lzma multiprocessing pdb platform pydoc shutil socket ssl statistics
    subprocess sysconfig tarfile tempfile tracemalloc unittest urllib.error urllib.request xml zipfile
    jinja2.bccache numpy._core._add_newdocs numpy._core._add_newdocs_scalars
    markupsafe._speedups numpy._core._multiarray_tests numpy._core._simd numpy.core numpy.ctypeslib numpy.f2py numpy.fft
    numpy.lib._polynomial_impl numpy.linalg numpy.matlib numpy.polynomial numpy.random numpy.testing
""")

# Pyodide imports these as it starts, for its event loop, its package installer and its help texts. Each has only the
# names that start-up reads.
REPLACED = {
    "asyncio": "",
    "pyodide": "",
    "pyodide._package_loader": """
class Folder:
    def __str__(self): return "/usr/lib"
SITE_PACKAGES = DSO_DIR = Folder()
def init_loaded_packages(): pass
""",
    "_pyodide.docstring": "def get_cmeth_docstring(function): return ''",
}

# Top-level statements to remove, by how they start.
REMOVED = {
    "numpy": ["__all__ =", "from numpy._pytesttester", "test =", "del PytestTester", "try:\n    from numpy.__config__"],
    "numpy._core": ["from numpy._pytesttester", "test =", "del PytestTester"],
    "numpy.lib": ["from numpy._pytesttester", "test =", "del PytestTester"],
}

# Imports that wait until their name is used. Each pattern is matched against the whole of `module` or `module.name`,
# with leading dots as the statement has them.
DEFERRED = {
    "jinja2": r"\.bccache\..*|\.loaders\..*",
    "jinja2.filters": "random",
    "jinja2.utils": r"random\..*|urllib\..*",
    "numpy": r"\.lib.*|\.matrixlib.*",
    "numpy._core": r"\._add_newdocs.*",
    "numpy._core._methods": "pickle",
    "numpy.lib": r"\..*",
    "numpy.lib._utils_impl": "platform",
    "numpy.matrixlib.defmatrix": r"numpy\.linalg\..*",
    "traceback": "_colorize|codeop",
}
