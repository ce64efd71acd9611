import io
import json
import shutil

import pytest

import inlaid
from inlaid import Model, Stream
from inlaid.cli import main
from inlaid.cli.terminal import printable
from support.conversations import assistant, png, user, variant
from support.videos import make_video

SCHEMA = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}


@pytest.fixture(scope="module")
def direct(tiny_folder):
    model = Model.from_pretrained(tiny_folder, dtype="fp32")
    return lambda *messages: model.generate(messages, max_new_tokens=8).text


@pytest.fixture
def run(tiny_folder, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for seed in range(3):
        (tmp_path / f"{seed}.png").write_bytes(png(seed=seed))

    def command(name, *words, typed="", status=0):
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        assert main([name, "--model", str(tiny_folder), "--dtype", "fp32", "--max-new-tokens", "8", *words]) == status
        return capsys.readouterr()

    return command


def test_text_alone_a_system_prompt_and_options_between_the_words(run, direct):
    assert run("chat", "Hi").out == printable(direct(user("Hi"))) + "\n"
    expected = direct({"role": "system", "content": "Be brief"}, user(png(seed=0), "Hi"))
    assert run("chat", "0.png", "--system", "Be brief", "Hi").out == printable(expected) + "\n"
    assert "no file at 7.png" in run("chat", "0.png", "7.png", status=2).err


def test_a_clip(run, tiny_folder, tmp_path):
    (tmp_path / "clip.mp4").write_bytes(make_video(3))
    folder = variant(tiny_folder, tmp_path / "video", config={"model_type": "smolvlm"})
    clip = user({"type": "video", "video": "clip.mp4"}, "What?")
    expected = Model.from_pretrained(folder, dtype="fp32").generate([clip], max_new_tokens=8).text
    assert run("chat", "clip.mp4", "What?", "--model", str(folder)).out == printable(expected) + "\n"


def test_a_conversation_shows_the_cache_at_work(run, direct, tmp_path):
    (tmp_path / "bad.png").write_bytes(png()[:60])
    out, err = run("chat", "0.png", "1.png", typed="One\n/add bad.png\nTwo\n/undo\n/add 2.png\nThree\n/new\nFour\n")
    first = user(png(seed=0), png(seed=1), "One")
    history = first, assistant(direct(first))
    replies = (
        direct(first),
        direct(*history, user("Two")),
        direct(*history, user(png(seed=2), "Three")),
        direct(user("Four")),
    )
    assert out == "".join(printable(reply) + "\n" for reply in replies)
    notes = [line for line in err.splitlines() if line.startswith("[")]
    assert [note.split(", ")[1] for note in notes] == [f"{tiles} tiles encoded" for tiles in (10, 0, 5, 0)]
    assert notes[0].startswith("[0 of") and not notes[1].startswith("[0 of") and "incomplete" in err


def test_ctrl_c_stops_a_reply_and_the_chat_goes_on_from_what_was_printed(run, direct, monkeypatch):
    read, pieces = Stream.__next__, []

    def interrupted(stream):
        if len(pieces) == 1:
            monkeypatch.setattr(Stream, "__next__", read)
            raise KeyboardInterrupt
        pieces.append(read(stream))
        return pieces[0]

    monkeypatch.setattr(Stream, "__next__", interrupted)
    out, err = run("chat", typed="One\nTwo\n")
    assert "Stopped." in err
    assert out == printable(f"{pieces[0]}\n{direct(user('One'), assistant(pieces[0]), user('Two'))}\n")


def test_a_schema(run, tmp_path):
    (tmp_path / "schema.json").write_text(json.dumps(SCHEMA), encoding="utf-16")
    words = "0.png", "Is it?", "--schema", "schema.json"
    assert json.loads(run("chat", *words, "--max-new-tokens", "40").out) in ({"ok": True}, {"ok": False})
    assert "cut short" in run("chat", *words, "--max-new-tokens", "2", status=1).err
    assert json.loads(run("batch", *words, "--max-new-tokens", "40").out)["parsed"] in ({"ok": True}, {"ok": False})


def test_a_batch_has_a_row_for_each_file_and_a_rerun_goes_on(run, direct, tmp_path):
    (tmp_path / "more").mkdir()
    for name in ("more/copy.PNG", "more/._copy.png", "more/notes.txt"):
        shutil.copy("1.png", name)
    (tmp_path / "more/bad.jpg").write_text("text")
    words, output = ("0.png", "more", "2.png", "What?", "-o", "out.jsonl"), tmp_path / "out.jsonl"
    run("batch", *words, status=2)
    rows = list(map(json.loads, (whole := output.read_text()).splitlines()))
    assert [row["file"] for row in rows] == ["0.png", "more/bad.jpg", "more/copy.PNG", "2.png"]
    assert rows.pop(1)["error"]["code"] == "not_an_image"
    assert [row["text"] for row in rows] == [direct(user(png(seed=seed), "What?")) for seed in range(3)]

    output.write_text(whole[:-20])
    (tmp_path / "0.png").unlink()  # It has been answered, so it is not read again.
    run("batch", *words)
    assert output.read_text() == whole
    assert "name another file" in run("batch", "2.png", "Why?", "-o", "out.jsonl", status=2).err
    (tmp_path / "notes").write_text("mine")
    run("batch", "2.png", "Why?", "-o", "notes", status=2)
    assert (output.read_text(), (tmp_path / "notes").read_text()) == (whole, "mine")


def test_the_version(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"inlaid {inlaid.__version__}\n"
