"""The JavaScript host gives exactly the services that the core's `Host` describes, with no more parameters."""

import inspect
import json
import subprocess

from inlaid.core.host import Host
from inlaid.core.host.tasks import Tasks
from support.paths import ROOT

LIST = """
import { services } from "./js/worker/services";
const given = services({}, {}, {}, {}, {});
console.log(JSON.stringify(Object.fromEntries(Object.entries(given).map(([name, run]) => [name, run.length]))));
"""


def test_the_worker_serves_the_host_protocol():
    options = ["--bundle", "--format=esm", "--platform=node", "--packages=external", "--log-level=error"]
    bundle = subprocess.check_output([ROOT / "node_modules/.bin/esbuild", *options], input=LIST.encode(), cwd=ROOT)
    given = json.loads(subprocess.check_output(["node", "--input-type=module"], input=bundle, cwd=ROOT))
    # Tasks are the bridge's own work, in Python.
    wanted = {
        name: len(inspect.signature(method).parameters) - 1
        for name, method in inspect.getmembers(Host, inspect.isfunction)
        if not name.startswith("_") and not hasattr(Tasks, name)
    }
    assert sorted(given) == sorted(wanted)
    assert {name: count for name, count in given.items() if count > wanted[name]} == {}
