"""An inspection as text."""

import json
import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Text with nothing in it that a terminal would take as a command."""
    return _CONTROL.sub("\ufffd", text)


def describe(report: Mapping[str, Any], names: Sequence[str]) -> str:
    lines = [f"{report['family']}: {report['length']} tokens"]
    for name, item in zip(names, report["items"], strict=True):
        last = item["offset"] + item["length"] - 1
        lines += [
            "",
            f"{name[:200]}: {item['width']}×{item['height']}{', from the cache' * item['cached']}",
            f"  {item['tokens']} image tokens, within positions {item['offset']} to {last}",
            *(f"  {s['width']}×{s['height']}, cut {s['columns']}×{s['rows']}" for s in item["sheets"]),
            f"  hash {item['hash']}",
        ]
    lines += ["", "Prompt (* takes features)", textwrap.indent(_strip(report["tokens"]), "  "), "", "Tensors"]
    lines += [f"  {name:<22}{tensor['type']:<9}{tensor['dims']}" for name, tensor in report["tensors"].items()]
    lines += ["", "Time", *(f"  {stage:<10}{seconds * 1000:7.1f} ms" for stage, seconds in report["timings"].items())]
    return printable("\n".join(lines))


def _strip(tokens: Sequence[Mapping[str, Any]]) -> str:
    lines = [""]
    for token in tokens:
        word = json.dumps(token["text"], ensure_ascii=False) if token["kind"] == "text" else token["text"]
        word += "*" * (token["kind"] == "embed") + f"×{token['count']}" * (token["count"] > 1)
        if len(lines[-1]) + len(word) > 100:
            lines.append("")
        lines[-1] += word + " "
    return "\n".join(line.rstrip() for line in lines)
