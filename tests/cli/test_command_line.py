import json
import os
import subprocess
import sys

import pytest
from PIL import Image

from inlaid import Model
from inlaid.cli import main
from inlaid.cli.terminal import printable
from support.conversations import user
from support.paths import PHOTOS

COFFEE = str(PHOTOS / "coffee.png")


def test_chat_prints_the_reply(tiny_folder, capsys):
    assert main(["chat", COFFEE, "What?", "--model", str(tiny_folder), "--max-new-tokens", "20"]) == 0
    expected = Model.from_pretrained(tiny_folder).generate([user(PHOTOS / "coffee.png", "What?")], max_new_tokens=20)
    assert capsys.readouterr().out == printable(expected.text) + "\n"
    assert printable("a\x1b[2J\nb") == "a\ufffd[2J\nb"


def test_inspect_as_text_json_and_a_contact_sheet(smolvlm_settings, tmp_path, capsys):
    command = ["inspect", COFFEE, "--model", str(smolvlm_settings)]
    assert main(command) == 0
    assert "832 image tokens" in capsys.readouterr().out
    assert main([*command, "--json", "--max-image-tokens", "400", "--png", str(tmp_path / "sheet.png")]) == 0
    report = json.loads(capsys.readouterr().out)
    assert sum(token["count"] for token in report["tokens"]) == report["length"]
    tiles, overview = report["items"][0]["sheets"]
    assert (tiles["rows"], tiles["columns"], overview["box"]) == (2, 2, pytest.approx([0, 0, 600, 400]))
    assert Image.open(tmp_path / "sheet.png").width > 1024


def test_a_piped_picture_and_a_terminal_that_has_only_ascii(tiny_folder):
    line = [sys.executable, "-m", "inlaid", "inspect", "-", "--model", tiny_folder]
    data, environment = (PHOTOS / "coffee.png").read_bytes(), os.environ | {"PYTHONIOENCODING": "ascii"}
    assert rb"-: 600\xd7400" in subprocess.check_output(line, input=data, env=environment)


def test_a_reader_that_stops_early_gets_no_complaint(tiny_folder):
    line = [sys.executable, "-m", "inlaid", "inspect", COFFEE, "--model", tiny_folder]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_errors_are_one_line_and_a_status(tiny_folder, tmp_path, capsys):
    assert main(["chat", str(tmp_path / "absent.png"), "What?"]) == 2
    assert main(["chat", COFFEE, "What?", "--model", str(tmp_path / "absent")]) == 1
    assert main(["export", str(tiny_folder), str(tmp_path / "out")]) == 1
    assert [line.split(":")[0] for line in capsys.readouterr().err.splitlines()] == ["inlaid"] * 3
