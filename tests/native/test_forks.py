"""A process may fork while its threads use a `Processor`."""

import os
import subprocess
import sys

import pytest

from support.paths import ROOT

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")

START = """
import os, signal, sys, threading
import inlaid
from support.conversations import png, user

processor = inlaid.Processor.from_pretrained(sys.argv[1])

def ask(n, **options):
    return processor([user(png(300, 200, n), f"{n} " * 300, png(200, 300, n), "words " * 200)], **options)

def in_child(work):
    if not (child := os.fork()):
        signal.alarm(60)  # It ends a child that hangs.
        sys.exit(work())
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
"""
BUSY = """
def keep_busy(n):
    while not done.is_set():
        ask(n := n + 2)

expected, done = ask(0, cache=False), threading.Event()
for n in (1, 2):
    threading.Thread(target=keep_busy, args=[n]).start()
same = lambda inputs: all((inputs[name] == expected[name]).all() for name in expected)
print([in_child(lambda: 0 if same(ask(0)) else 1) for _ in range(8)])
done.set()
"""
STUCK = """
def refused():
    try:
        ask(2)
    except inlaid.InlaidError as error:
        print(error.code)

inlaid.native.forks.PATIENCE_SECONDS = 0.05
inside, done = threading.Event(), threading.Event()
threading.Thread(target=lambda: ask(1, on_progress=lambda _: inside.set() or done.wait())).start()
inside.wait()
status = in_child(refused)
done.set()
print(status, len(ask(2)["input_ids"]))
"""


def run(script, folder):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests"), "TOKENIZERS_PARALLELISM": "true"}
    line = [sys.executable, "-c", START + script, folder]
    return subprocess.run(line, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_children_work_whatever_the_other_threads_were_doing(tiny_checkpoint):
    assert run(BUSY, tiny_checkpoint) == f"{[0] * 8}\n"


def test_a_child_of_a_call_that_would_not_end_fails_at_once(tiny_checkpoint):
    assert run(STUCK, tiny_checkpoint) == "forked\n0 1\n"
