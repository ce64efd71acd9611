"""The `inlaid` command."""

import argparse
import io
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import inlaid
from inlaid.server import command as server

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a character of a reply or a file's name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status: int = arguments.run(arguments) or 0
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would complain
        return 1
    except inlaid.InlaidError as error:
        print(f"inlaid: {error}", file=sys.stderr)
        return 2 if isinstance(error, inlaid.InputError) else 1
    except OSError as error:
        print(f"inlaid: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _parser() -> argparse.ArgumentParser:
    source = argparse.ArgumentParser(add_help=False)
    source.add_argument("--revision", help="a branch, tag or commit on the hub")
    source.add_argument("--offline", action="store_true", help="use only files that have been downloaded")
    running = argparse.ArgumentParser(add_help=False, parents=[source])
    running.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    running.add_argument("--dtype", default="auto", help="the weights to run: fp32, int8, fp16 and so on")
    asking = argparse.ArgumentParser(add_help=False)
    asking.add_argument("photos", nargs="+", metavar="PHOTO", help="a picture's path or URL, or - for standard input")
    asking.add_argument("--model", default=DEFAULT_MODEL, help="a hub id or a folder (default: %(default)s)")
    asking.add_argument("--max-image-tokens", type=int, metavar="N", help="the most that one picture may take")

    parser = argparse.ArgumentParser(prog="inlaid", description=inlaid.__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, run: Any, parents: list[argparse.ArgumentParser], summary: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, parents=parents, help=summary, description=summary)
        command.set_defaults(run=run)
        return command

    chat = add("chat", _chat, [asking, running], "Answer a question about pictures.")
    chat.add_argument("question", metavar="QUESTION")
    chat.add_argument("--max-new-tokens", type=int, metavar="N")
    chat.add_argument("--temperature", type=float, help="sample, in place of taking the likeliest token")
    chat.add_argument("--seed", type=int)

    inspect = add("inspect", _inspect, [asking, source], "Show what a model sees. It needs no weights.")
    inspect.add_argument("--text", default="What is this?", help="the question that goes with the pictures")
    inspect.add_argument("--json", action="store_true", help="print JSON")
    inspect.add_argument("--png", type=Path, metavar="FILE", help="write a contact sheet")

    export = add("export", _export, [source], "Turn a checkpoint into a folder of ONNX graphs.")
    export.add_argument("model", metavar="MODEL", help="a hub id or a folder")
    export.add_argument("out", type=Path, metavar="OUT")
    export.add_argument(
        "--dtype", nargs="+", help="any of fp32, fp16, int8, q8, q4 and q4f16 (default: some for every device)"
    )

    serve = add("serve", _serve, [running], "Serve a model over OpenAI's and Vertex AI's protocols.")
    serve.add_argument("model", metavar="MODEL", help="a hub id or a folder")
    server.add_arguments(serve)
    return parser


def _given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names}


def _load_model(arguments: argparse.Namespace, **options: Any) -> "inlaid.Model":
    given = _given(arguments, "revision", "offline", "device", "dtype")
    return inlaid.Model.from_pretrained(arguments.model, **given, **options)


def _messages(photos: Sequence[str], text: str) -> list[dict[str, Any]]:
    piped = {"-": sys.stdin.buffer} if "-" in photos else {}
    return [{"role": "user", "content": [*({"type": "image", "image": piped.get(p, p)} for p in photos), text]}]


def _chat(arguments: argparse.Namespace) -> None:
    from tqdm import tqdm

    from inlaid.cli.terminal import printable

    for photo in arguments.photos:  # before a first run spends a minute on the model
        if photo != "-" and ":" not in photo and not Path(photo).is_file():
            raise inlaid.InputError("file_not_found", f"there is no file at {photo}")
    model = _load_model(arguments)
    options = _given(arguments, "max_image_tokens", "max_new_tokens", "temperature", "seed")
    with tqdm(desc="Encoding", unit=" tiles", leave=False, disable=None) as bar:

        def show(progress: dict[str, Any]) -> None:
            if progress["stage"] == "encode":
                bar.total = progress["total"]
                bar.update(progress["done"] - bar.n)

        stream = model.stream(_messages(arguments.photos, arguments.question), on_progress=show, **options)
    for piece in stream:
        print(printable(piece), end="", flush=True)
    print()


def _inspect(arguments: argparse.Namespace) -> None:
    from inlaid.cli import contact_sheet, terminal

    processor = inlaid.Processor.from_pretrained(arguments.model, **_given(arguments, "revision", "offline"))
    messages = _messages(arguments.photos, arguments.text)
    report = processor.inspect(messages, max_image_tokens=arguments.max_image_tokens)
    if arguments.png:
        contact_sheet.draw(report).save(arguments.png, "PNG")
    for sheet in (sheet for item in report["items"] for sheet in item["sheets"]):
        del sheet["pixels"]
    print(json.dumps(report, indent=2) if arguments.json else terminal.describe(report, arguments.photos))


def _export(arguments: argparse.Namespace) -> None:
    from inlaid.export import export
    from inlaid.native.checkpoints import open_checkpoint

    checkpoint = open_checkpoint(arguments.model, arguments.revision, offline=arguments.offline)
    print(export(checkpoint, arguments.out, dtypes=arguments.dtype))


def _serve(arguments: argparse.Namespace) -> None:
    server.run(arguments, lambda **options: _load_model(arguments, **options))
