"""Uses the libraries as the core may. It runs in CPython and in the trimmed runtime, and `report` must not differ."""

import base64
import datetime
import difflib
import hashlib
import importlib
import json
import random
import traceback
import urllib.parse

import jinja2.meta
import jinja2.sandbox
import numpy as np

FILTER_CALLS = {
    "attr": "'a' | attr('upper') is callable",
    "format": "'%s' | format(1)",
    "groupby": "[{'a': 1}] | groupby('a') | map('list') | list",
    "map": "['a'] | map('upper') | list",
    "random": "[7] | random",
    "replace": "'aa' | replace('a', 'b')",
    "rejectattr": "[{'a': 1}] | rejectattr('a') | list",
    "selectattr": "[{'a': 1}] | selectattr('a') | list",
    **{name: f"[1, 2, 3] | {name}(2) | list" for name in ("batch", "slice")},
    **{name: f"{{'b': 1, 'a': 'é'}} | {name} | list" for name in ("dictsort", "items", "xmlattr")},
    **{name: f"[2, 0, 2] | {name} | list" for name in ("reject", "select", "unique")},
    **{name: f"-1234.5 | {name}" for name in ("abs", "filesizeformat", "round")},
    "sum": "[1, 2] | sum",
}


def templates():
    extensions = ["jinja2.ext.loopcontrols", "jinja2.ext.do"]
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(extensions=extensions)
    for name in sorted(environment.filters):
        call = FILTER_CALLS.get(name, f"'<b>Café &eacute;</b> www.example.com\\u00e9' | {name}")
        yield environment.from_string(f"{{{{ {call} }}}}").render()
    yield sorted(jinja2.meta.find_undeclared_variables(environment.parse("{{ a }}{% set b = c %}")))
    yield len(environment.from_string("{{ lipsum(1, false, 5, 6) }}").render().split())
    for broken in ("{% if %}", "{{ a.b.c }}", "{{ 1 / 0 }}", "{{ [].append(1) }}", "{{ '\\N{SNOWMAN}' + 1 }}"):
        try:
            environment.from_string(broken).render()
        except Exception as error:
            yield type(error).__name__, "Traceback" in traceback.format_exc()


def arrays():
    grid = np.arange(6, dtype=np.float32).reshape(2, 3)
    made = [np.pad(grid, 1), np.tile(grid, 2), np.unique(grid), np.diff(grid), np.median(grid), np.isin(grid, [1])]
    made += [np.meshgrid([1, 2], [3]), np.r_[1:3], np.ix_([0]), np.broadcast_to(1, 2), np.tril(grid), grid @ grid.T]
    made += [np.lib.stride_tricks.sliding_window_view(grid, 2, 1), np.einsum("ij->j", grid), np.nan_to_num(grid)]
    made += [np.split(grid, 2), grid.astype("float16").mean(), np.interp(1, [0, 2], [0, 1]), np.nanmax(grid)]
    made += [np.packbits([1, 0, 1]), np.searchsorted([1, 3], 2), np.argpartition([3, 1, 2], 0)[0], np.quantile(grid, 1)]
    yield from (np.asarray(value).tolist() for value in made)
    yield repr(grid), str(grid.dtype), np.frombuffer(memoryview(grid), np.uint8).size, np.finfo(np.float16).bits
    try:
        grid + np.array("text")
    except TypeError as error:
        yield str(error)


def standard_library():
    yield datetime.datetime(2026, 3, 1, tzinfo=datetime.UTC).strftime("%d %B %Y %A %H:%M %Z")
    yield datetime.datetime.strptime("1 March", "%d %B").month, datetime.datetime.now().year > 2000
    yield b"\xef\xbb\xbfa".decode("utf-8-sig"), json.loads(b'\xef\xbb\xbf["\\ud83d\\ude00"]'), json.dumps([1], indent=1)
    yield "\ud800".encode("utf-16", "surrogatepass").decode("utf-16", "replace"), "é".encode("latin-1").hex()
    yield hashlib.sha256(b"a").hexdigest(), base64.b64decode("YQ==").hex(), random.Random("seed").random()
    yield difflib.get_close_matches("imge", ["image"]), urllib.parse.urlsplit("https://[::1]:80/é").hostname
    yield (
        urllib.parse.urlsplit("https://bücher.example/").hostname,
        importlib.import_module("threading").Lock().locked(),
    )


def report():
    return json.dumps([*templates(), *arrays(), *standard_library()])
