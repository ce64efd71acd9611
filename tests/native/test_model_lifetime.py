"""A program that has loaded a model can fork, and can end while a reply is being written."""

import os
import subprocess
import sys

import pytest

START = """
import os, sys
from inlaid import Model
model, messages = Model.from_pretrained(sys.argv[1]), [{"role": "user", "content": "Hi"}]
"""
FORK = """
expected = model.generate(messages, max_new_tokens=5).token_ids
for generates in (False, True):
    if not os.fork():
        sys.exit(generates and model.generate(messages, max_new_tokens=5).token_ids != expected)
    assert os.wait()[1] == 0
assert model.generate(messages, max_new_tokens=5).token_ids == expected
"""
LEAVE = """
streams = [model.stream(messages, min_new_tokens=4000, max_new_tokens=4000) for _ in range(3)]
next(streams[0])
"""


@pytest.mark.parametrize("program", [FORK, LEAVE], ids=["fork", "leave"])
def test_the_program_ends_cleanly(tiny_folder, program):
    if program is FORK and not hasattr(os, "fork"):
        pytest.skip("this system has no fork")
    line = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", START + program, tiny_folder]
    ended = subprocess.run(line, capture_output=True, text=True, timeout=120)
    assert (ended.returncode, ended.stderr) == (0, "")
