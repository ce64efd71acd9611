"""Runs sections of the benchmark, keeps their figures in `.cache/bench.json`, and prints the tables."""

import argparse
import json
import os
import random
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from bench import answering, enduring, gpu, processing, responsiveness, serving, starting, webgpu
from bench.report import report
from bench.workloads import Workloads
from support.paths import ROOT

RESULTS = ROOT / ".cache/bench.json"
SECTIONS = {
    "gpu": gpu.gpu,
    "serving": serving.serving,
    "webgpu": webgpu.webgpu,
    "files": processing.files,
    "repeats": processing.repeats,
    "answers": answering.answers,
    "graphs": answering.graphs,
    "python_start": starting.python_start,
    "javascript_start": starting.javascript_start,
    "main_thread": responsiveness.main_thread,
    "long_runs": enduring.long_runs,
    "large_photos": enduring.large_photos,
}


class Run:
    def __init__(self, arguments, home):
        vars(self).update(vars(arguments), home=home)

    @cached_property
    def workloads(self):
        return Workloads(self.seed, self.home)

    def wants(self, family):
        return not self.families or family in self.families

    def show(self, title, figures):
        each = (
            f"{name}: {', '.join(f'{key} {value:.4g}' for key, value in own.items())}" for name, own in figures.items()
        )
        print(f"{title:<42}", " | ".join(each), flush=True)
        return figures


def main():
    parser = argparse.ArgumentParser(prog="make bench ARGS=")
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)}; all but gpu by default"
    )
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--runtimes", nargs="+", default=["Python", "Node", "Chromium"])
    parser.add_argument("--families", nargs="+")
    parser.add_argument("--model", type=Path, help="an export of SmolVLM-256M, in place of the one that is made")
    parser.add_argument("--device", choices=["cpu", "cuda", "webgpu", "stand-in"], default="cpu")
    parser.add_argument("--dtype", default="q8", help="the weights for WebGPU")
    parser.add_argument("--rival", dest="rivals", nargs=2, action="append", default=[], metavar=("NAME", "URL"))
    parser.add_argument("--clients", type=int, default=8, help="that keep a server busy")
    parser.add_argument("--replies", type=int, default=8, help="that those clients get in all")
    parser.add_argument("--write", action="store_true", help="put the figures into docs/performance.md")
    parser.add_argument("--report-only", action="store_true", help="use the figures that were kept")
    arguments = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # also for the peers

    print(f"Seed {arguments.seed}")
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    with TemporaryDirectory() as home:
        run = Run(arguments, Path(home))
        for name in () if arguments.report_only else arguments.sections or list(SECTIONS)[1:]:
            results[name] = results.get(name, {}) | SECTIONS[name](run)
            RESULTS.write_text(json.dumps(results, indent=1))
    report(results, arguments.write)


main()
