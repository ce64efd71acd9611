"""`inlaid batch`: one question about many files, answered into JSON Lines."""

import json
import sys
from collections import deque
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from hashlib import sha256
from pathlib import Path
from threading import Event
from typing import Any

from filelock import FileLock
from tqdm import tqdm

from inlaid.cli.media import opening, part, walk
from inlaid.errors import InputError
from inlaid.native.api import Model

AT_ONCE = 16  # files that are being answered, each of which holds its pixels until it has been encoded
_NOT_THE_FILES_FAULT = ("invalid_option", "unknown_option", "template")


def answer_all(
    load: Callable[[], Model], names: Sequence[str], question: str, settings: Mapping[str, Any], output: Path | None
) -> int:
    """`settings` has the model's name, a system prompt and `generate`'s options. Returns how many files failed."""
    run = sha256(json.dumps([question, settings], sort_keys=True).encode()).hexdigest()[:12]
    files, failed = list(dict.fromkeys(walk(names))), 0
    if not files:
        raise InputError("file_not_found", f"there is no picture or clip in {', '.join(names)}")
    with ExitStack() as stack:
        if output:
            stack.enter_context(FileLock(output.with_name(f".{output.name}.lock")))
        done = _answered(output, run) if output and output.exists() else set()
        if not (left := [name for name in files if name not in done]):
            return 0
        rows = stack.enter_context(closing(_rows(load(), left, question, settings)))
        lines = stack.enter_context(output.open("a", encoding="ascii", newline="\n")) if output else sys.stdout
        for row in tqdm(rows, total=len(files), initial=len(files) - len(left), unit=" files", disable=None):
            print(json.dumps(row | {"run": run}), file=lines, flush=True)
            failed += "error" in row
    return failed


def _answered(output: Path, run: str) -> set[str]:
    """The files that an earlier run answered. A last row that was cut off is taken away."""
    *lines, rest = (data := output.read_bytes()).split(b"\n")
    try:
        rows = [json.loads(line) for line in lines if line.strip()]
        ours = all(row["run"] == run for row in rows) and b'{"file": '.startswith(rest[:9])
        done = {row["file"] for row in rows}
    except (KeyError, TypeError, ValueError):
        ours = False
    if not ours:
        problem = f"{output} holds something other than answers to this question with these settings"
        raise InputError("output_exists", f"{problem}: name another file")
    with output.open("r+b") as file:
        file.truncate(len(data) - len(rest))
    return done


def _rows(
    model: Model, files: Sequence[str], question: str, settings: Mapping[str, Any]
) -> Generator[dict[str, Any], None, None]:
    """A row for each file, in their order. The model batches the calls by itself."""
    options = {name: value for name, value in settings.items() if name not in ("model", "dtype", "system")}
    cancel, started = Event(), deque[Future[dict[str, Any]]]()

    def answer(name: str) -> dict[str, Any]:
        try:
            reply = model.generate(
                [*opening(settings["system"]), {"role": "user", "content": [part(name), question]}],
                cancel=cancel,
                **options,
            )
        except InputError as error:
            if error.code in _NOT_THE_FILES_FAULT:
                raise
            return {"file": name, "error": {"code": error.code, "message": error.message}}
        parsed = {} if reply.parsed is None else {"parsed": reply.parsed}
        return {"file": name, "text": reply.text, **parsed, "finish_reason": reply.finish_reason}

    with ThreadPoolExecutor(AT_ONCE) as threads:
        try:
            for name in files:
                started.append(threads.submit(answer, name))
                while started and (started[0].done() or len(started) > 2 * AT_ONCE):
                    yield started.popleft().result()
            while started:
                yield started.popleft().result()
        finally:
            cancel.set()
