"""The declared types name exactly the options that the core takes, and a mistake gets the right help."""

import re
import subprocess
import sys

import pytest

from inlaid import types
from inlaid.core.options import Chat, Loading, Request, Running
from inlaid.core.reply.options import Sampling
from support.conversations import refusal, user
from support.paths import ROOT
from support.videos import make_video

CALLS = {*Request.names(), *Chat.names(), *Sampling.names()}
PROGRAM = """
from inlaid import Model
from inlaid.types import Message
model = Model.from_pretrained("owner/model", dtype="fp32")
messages: list[Message] = [{"role": "user", "content": [{"type": "image", "image": "cup.png"}, "What?"]}]
model.generate(messages, max_new_tokens=5, do_image_splitting=False).text.upper()
model.processor(messages, labels=True, return_tensors="pt")
model.generate(messages, max_tokens=5)  # wrong
model.generate([{"role": "usr", "content": "x"}])  # wrong
model.generate([{"role": "user", "contnet": "x"}])  # wrong
model.generate([{"role": "user", "content": [{"type": "image", "image": 42}]}])  # wrong
Model.from_pretrained("owner/model", device="abacus")  # wrong
"""


def camel(name):
    return re.sub("_(.)", lambda letter: letter[1].upper(), name)


def test_python_declares_every_option():
    declared = {*types.GenerateOptions.__annotations__, *types.ProcessOptions.__annotations__}
    own = {"on_progress", "cancel", "return_tensors", "suffix", "enable_thinking", *types.ModelSettings.__annotations__}
    assert declared - own == CALLS
    assert set(types.ModelOptions.__annotations__) == set(Running.names())
    assert set(types.LoadOptions.__annotations__) == set(Loading.names())


def test_typescript_declares_every_option():
    declared = set(re.findall(r"^  (\w+)\?:", (ROOT / "js/api/types.ts").read_text(), re.MULTILINE))
    wanted = {*map(camel, CALLS - {"share_uuids"}), *map(camel, Running.names()), *types.ModelSettings.__annotations__}
    assert wanted - declared == set()


def test_a_typo_fails_pythons_type_check(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    report = subprocess.run([sys.executable, "-m", "mypy", program], cwd=ROOT, capture_output=True, text=True).stdout
    wrong = {number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert set(map(int, re.findall(r"program\.py:(\d+): error", report))) == wrong, report


@pytest.mark.parametrize(
    ("given", "meant"),
    [("max_tokens", "max_new_tokens"), ("max_new_token", "max_new_tokens"), ("temprature", "temperature")],
)
def test_a_misspelled_option_is_answered_in_the_callers_spelling(runtime, tiny_folder, given, meant):
    spell = str if runtime.name == "python" else camel
    error = refusal("unknown_option", runtime.model(tiny_folder).generate, [user("Hi")], **{spell(given): 2})
    assert error.message.endswith(f"did you mean {spell(meant)!r}?")


def test_a_clip_in_an_image_part_is_called_a_video(tiny):
    assert 'the type "video"' in refusal("not_an_image", tiny, [user(make_video(2))]).message
