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
from inlaid.cli.media import names_a_file, part
from inlaid.server import command as server
from inlaid.types import Message

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"

_FILE = "a picture's or a clip's path or URL, or - for a picture on standard input"
_EXAMPLES = (
    'chat photo.jpg "What is this?"',
    "chat photo.jpg",
    'chat receipt.png "Read this." --schema receipt.json',
    'batch photos/ "Write alt text." --output alt.jsonl',
    "inspect photo.jpg --png tiles.png",
    f"export {DEFAULT_MODEL} models/smolvlm",
    "serve --port 8000",
    "install-cuda",
)


def main(argv: Sequence[str] | None = None) -> int:
    arguments, rest = (parser := _parser()).parse_known_args(argv)
    if "words" in arguments and not any(word.startswith("--") for word in rest):
        arguments.words += rest  # argparse takes only the words that stand before the first option.
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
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
    running.add_argument("--device", choices=["auto", "cpu", "cuda", "webgpu"], default="auto")
    running.add_argument("--dtype", default="auto", help="the weights to run: fp32, int8, fp16 and so on")
    looking = argparse.ArgumentParser(add_help=False)
    looking.add_argument("--model", default=DEFAULT_MODEL, help="a hub id or a folder (default: %(default)s)")
    looking.add_argument("--max-image-tokens", type=int, metavar="N", help="the most that one picture may take")
    asking = argparse.ArgumentParser(add_help=False, parents=[looking, running])
    asking.add_argument("--system", metavar="TEXT", help="a system prompt")
    asking.add_argument("--schema", type=Path, metavar="FILE", help="a JSON Schema that every reply must fit")
    asking.add_argument("--max-new-tokens", type=int, metavar="N")
    asking.add_argument("--temperature", type=float, help="sample, in place of taking the likeliest token")
    asking.add_argument("--seed", type=int)

    as_written = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        prog="inlaid", description=inlaid.__doc__, epilog=_examples(""), formatter_class=as_written
    )
    parser.add_argument("--version", action="version", version=f"inlaid {inlaid.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, run: Any, parents: list[argparse.ArgumentParser], summary: str) -> argparse.ArgumentParser:
        command = commands.add_parser(
            name, parents=parents, help=summary, description=summary, epilog=_examples(name), formatter_class=as_written
        )
        command.set_defaults(run=run)
        return command

    chat = add("chat", _chat, [asking], "Answer a question. With none, start a conversation.")
    chat.add_argument("words", nargs="*", metavar="FILE|QUESTION", help=f"{_FILE}; then the question")

    batch = add("batch", _batch, [asking], "Answer one question about each of many files, as JSON Lines.")
    batch.add_argument("files", nargs="+", metavar="FILE", help="a picture, a clip, or a folder of them")
    batch.add_argument("question", metavar="QUESTION")
    batch.add_argument("--output", "-o", type=Path, metavar="FILE", help="a rerun goes on where this file ends")

    inspect = add("inspect", _inspect, [looking, source], "Show what a model sees. It needs no weights.")
    inspect.add_argument("files", nargs="+", metavar="FILE", help=_FILE)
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
    serve.add_argument(
        "model", nargs="?", default=DEFAULT_MODEL, metavar="MODEL", help="a hub id or a folder (default: %(default)s)"
    )
    server.add_arguments(serve)

    add("install-cuda", _install_cuda, [], "Install ONNX Runtime for NVIDIA GPUs, where a reinstall leaves it alone.")
    return parser


def _install_cuda(arguments: argparse.Namespace) -> None:
    from inlaid.native import cuda_install

    cuda_install.install()


def _given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names}


def _load_model(arguments: argparse.Namespace, **options: Any) -> "inlaid.Model":
    given = _given(arguments, "revision", "offline", "device", "dtype")
    return inlaid.Model.from_pretrained(arguments.model, **given, **options)


def _examples(command: str) -> str:
    return "examples:\n" + "\n".join(f"  inlaid {line}" for line in _EXAMPLES if line.startswith(command))


def _reply_options(arguments: argparse.Namespace) -> dict[str, Any]:
    options = _given(arguments, "max_image_tokens", "max_new_tokens", "temperature", "seed")
    if not arguments.schema:
        return options
    try:
        schema = json.loads(arguments.schema.read_bytes())
    except ValueError as error:
        raise inlaid.InputError("invalid_option", f"{arguments.schema} is not JSON: {error}") from None
    return options | {"response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}}


def _chat(arguments: argparse.Namespace) -> None:
    from inlaid.cli.chat import Chat

    files = arguments.words
    question = files.pop() if files and not names_a_file(files[-1]) else None
    if question is None and "-" in files:
        raise inlaid.InputError("invalid_option", "a picture on standard input needs a question after it")
    attached, options = list(map(part, files)), _reply_options(arguments)  # before a first run fetches the model
    chat = Chat(_load_model(arguments), arguments.system, attached, options)
    if question is None:
        chat.converse()
    elif chat.ask(question).finish_reason == "length" and arguments.schema:
        raise inlaid.InlaidError("too_long", "the reply was cut short, so it is not whole JSON: raise --max-new-tokens")


def _batch(arguments: argparse.Namespace) -> int:
    from inlaid.cli.batch import answer_all

    if names_a_file(arguments.question):
        raise inlaid.InputError("invalid_option", f"the question comes last, and {arguments.question} is a file")
    settings = _given(arguments, "model", "dtype", "system") | _reply_options(arguments)
    failed = answer_all(lambda: _load_model(arguments), arguments.files, arguments.question, settings, arguments.output)
    if failed:
        print(f"inlaid: {failed} file(s) could not be answered: see the rows that have `error`", file=sys.stderr)
    return 2 if failed else 0


def _inspect(arguments: argparse.Namespace) -> None:
    from inlaid.cli import contact_sheet, terminal

    processor = inlaid.Processor.from_pretrained(arguments.model, **_given(arguments, "revision", "offline"))
    messages: list[Message] = [{"role": "user", "content": [*map(part, arguments.files), arguments.text]}]
    report = processor.inspect(messages, max_image_tokens=arguments.max_image_tokens)
    if arguments.png:
        contact_sheet.draw(report).save(arguments.png, "PNG")
    for sheet in (sheet for item in report["items"] for sheet in item["sheets"]):
        del sheet["pixels"]
    print(json.dumps(report, indent=2) if arguments.json else terminal.describe(report, arguments.files))


def _export(arguments: argparse.Namespace) -> None:
    from inlaid.export import export
    from inlaid.native.checkpoints import open_checkpoint

    checkpoint = open_checkpoint(arguments.model, arguments.revision, offline=arguments.offline)
    print(export(checkpoint, arguments.out, dtypes=arguments.dtype))


def _serve(arguments: argparse.Namespace) -> None:
    server.run(arguments, lambda **options: _load_model(arguments, **options))
