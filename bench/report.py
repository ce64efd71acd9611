"""The benchmark's figures as tables and a chart. With `--write` they replace those in docs/performance.md."""

import re
import subprocess
from statistics import geometric_mean
from typing import NamedTuple

from bench import chart
from support.paths import ROOT

RACES = {
    ("Node", "transformers.js"): ("Node", "transformers.js"),
    ("Chromium", "transformers.js"): ("Chromium", "transformers.js"),
    ("Python", "pil"): ("Python", "transformers, Pillow"),
    ("Python", "torchvision"): ("Python", "transformers, torchvision"),
}
FILE_TARGETS = (4, 2.5, 3, 2)


class Row(NamedTuple):
    work: str
    peer: str
    ratio: float
    target: float
    detail: str


def table(*rows):
    lines = ["| " + " | ".join(row) + " |" for row in rows]
    return "\n".join([lines[0], "|" + "---|" * len(rows[0]), *lines[1:]])


def times(ratio):
    return f"{ratio:.0f}×" if ratio >= 9.95 else f"{ratio:.1f}×" if ratio >= 2 else f"{ratio:.2f}×"


def duration(seconds):
    return f"{seconds:.1f} s" if seconds >= 2 else f"{seconds * 1000:.0f} ms"


def megabytes(count):
    return f"{count / 1e6:.0f} MB"


def _cases(results, runtime, peer, family):
    prefix = f"{runtime}|{family}|"
    own = {key.removeprefix(prefix): race for key, race in results["files"].items() if key.startswith(prefix)}
    return {case: (race["inlaid"], race[peer]) for case, race in own.items() if peer in race}


def _ratios(cases, decoding=True):
    def seconds(side):
        return side["seconds"] - (0 if decoding else side["decode"])

    return {case: seconds(theirs) / seconds(ours) for case, (ours, theirs) in cases.items()}


def rate(seconds):
    return f"{1 / seconds:.0f}" if seconds <= 0.1 else f"{1 / seconds:.2g}"


def _pair(work, peer, race, name, key, target, show=None):
    """With `show`, the row has both figures too. That is for those that no other table has."""
    ours, theirs = race["inlaid"][key], race[name][key]
    return Row(work, peer, theirs / ours, target, f"{show(ours)} against {show(theirs)}" if show else "")


def _sides(race, key, show):
    """Ours, and after it each rival's."""
    figures = [show(own[key]) for own in race.values() if key in own]
    return " / ".join([f"**{figures[0]}**", *figures[1:]]) if figures else ""


def _felt(results):
    def line(where, race):
        rivals = ({"torchvision": "transformers"}.get(name, name) for name in race if name != "inlaid")
        rates = (_sides(race, key, rate) for key in ("per_token", "per_token_together", "per_reply"))
        return where, ", ".join(rivals), _sides(race, "first", duration), *rates

    servers, answers = {"cpu": "CPU", "cuda": "CUDA", "webgpu": "WebGPU"}, results.get("answers", {})
    races = {f"{servers[name]}, HTTP": race for name, race in results["serving"].items() if name in servers}
    if race := results.get("webgpu", {}).get("hardware"):
        races["WebGPU, Chromium"] = race
    races |= {f"{'WASM' if name == 'Chromium' else 'CPU'}, {name}": race for name, race in answers.items()}
    head = "**Inlaid** / rival", "Rival", "First token", "Tokens a second", "The same, 8 chats", "Replies a second"
    return table(head, *(line(*row) for row in races.items()))


def _cuda_stand_in(results):
    own = results["serving"]["stand-in"]["inlaid"]
    rates = (rate(own[key]) for key in ("per_token", "per_token_together", "per_reply"))
    head = "First token", "Tokens a second", "The same, 8 chats", "Replies a second, 32 clients"
    return table(head, (duration(own["first"]), *rates))


def _webgpu_stand_in(results):
    columns = {
        "From nothing to the first token": ("cold", duration),
        "Shaders compiled": ("compiled", "{:.0f}".format),
        "First token": ("first", duration),
        "Tokens a second": ("per_token", rate),
        "Dispatches a token": ("dispatches", "{:.0f}".format),
    }
    race = results["webgpu"]["stand-in"].items()
    lines = (
        (name.replace("inlaid", "Inlaid"), *(show(own[key]) for key, show in columns.values())) for name, own in race
    )
    return table(("", *columns), *lines)


def summary(results):
    rows, answers, start = [], results["answers"], results["python_start"]
    for work, key, target in (
        ("First token, HTTP", "first", 3),
        ("Decode, HTTP", "per_token", 1.5),
        ("Decode, 8 chats, HTTP", "per_token_together", 1.5),
    ):
        if "llama.cpp" in (race := results["serving"]["cpu"]):
            rows.append(_pair(work, "llama.cpp", race, "llama.cpp", key, target))
    for ((runtime, name), (_, peer)), target in zip(RACES.items(), FILE_TARGETS, strict=True):
        ratios = _ratios(_cases(results, runtime, name, "SmolVLM"))
        worst = min(ratios, key=ratios.get)
        detail = f"worst {times(ratios[worst])}, {worst}"
        rows.append(Row(f"File to tensors, {runtime}", peer, geometric_mean(ratios.values()), target, detail))
    for (runtime, name), (_, peer) in RACES.items():
        rows.append(
            _pair(f"Ten-turn chat, {runtime}", peer, results["repeats"][f"{runtime}|chat"], name, "seconds", 10)
        )
    rows.append(_pair("First token, Python", "transformers on torch", answers["Python"], "torchvision", "first", 2.5))
    for work, key, target in (
        ("First token", "first", 1.1),
        ("Follow-up", "follow_up", 15),
        ("Decode", "per_token", 1),
    ):
        for runtime in ("Node", "Chromium"):
            rows.append(
                _pair(f"{work}, {runtime}", "transformers.js", answers[runtime], "transformers.js", key, target)
            )
    peer = "transformers, torchvision"
    rows.append(_pair("Import and first result, Python", peer, start, "torchvision", "seconds", 5, duration))
    rows.append(_pair("Peak memory, 12 MP, Python", peer, start, "torchvision", "peak", 2, megabytes))
    return rows


def _summary_table(results):
    def line(row):
        ratio = times(row.ratio) if row.ratio >= row.target else f"**{times(row.ratio)}, short**"
        return row.work, row.peer, ratio, f"{row.target:g}×", row.detail

    return table(("Work", "Peer", "Ratio", "Target", ""), *map(line, summary(results)))


def _smolvlm(results):
    columns = {}
    for (runtime, name), (_, peer) in RACES.items():
        cases = _cases(results, runtime, name, "SmolVLM")
        columns[runtime] = {case: ours["seconds"] for case, (ours, _) in cases.items()}
        columns[f"{peer} " + " " * len(columns)] = {case: theirs["seconds"] for case, (_, theirs) in cases.items()}
    head = ("ms", *(f"Inlaid, {name}" if name in dict(list(RACES)) else name.strip() for name in columns))
    return table(head, *((case, *(f"{own[case] * 1000:.0f}" for own in columns.values())) for case in columns["Node"]))


def _families(results):
    def cell(cases):
        if not cases:
            return ""
        ratios = _ratios(cases).values()
        alone = geometric_mean(_ratios(cases, decoding=False).values())
        return f"{times(geometric_mean(ratios))} / {times(alone)} / {times(min(ratios))}"

    names = dict.fromkeys(key.split("|")[1] for key in results["files"])
    head = ("All / without decoding / worst", *(f"{runtime}, {peer}" for runtime, peer in RACES.values()))
    return table(head, *((name, *(cell(_cases(results, *race, name)) for race in RACES)) for name in names))


def _repeats(results):
    def line(runtime):
        twice = results["repeats"][f"{runtime}|twice"]["inlaid"]
        again = [f"{duration(twice[key])}, {times(twice['first'] / twice[key])}" for key in ("again", "ids_only")]
        return runtime, duration(twice["first"]), *again

    head = "", "12 MP, first time", "Again", "Again, `pixels=False`"
    return table(head, *map(line, ("Python", "Node", "Chromium")))


def _chat(results):
    def line(runtime, name):
        race = results["repeats"][f"{runtime}|chat"]
        ours, theirs = race["inlaid"], race[name]["seconds"]
        own = [f"{duration(ours[key])}, {times(theirs / ours[key])}" for key in ("seconds", "fill", "new_only")]
        return ", ".join(RACES[runtime, name]), duration(theirs), *own

    head = "Ten turns", "The peer", "Every tensor on every turn", "Only filling that much memory"
    return table((*head, "Pixels only for new pictures"), *(line(*race) for race in RACES))


def _answers(results):
    def line(runtime, name, own):
        follow_ups = [duration(own[key]) if key in own else "" for key in ("follow_up", "by_hand")]
        return f"{name.replace('inlaid', 'Inlaid')}, {runtime}", *follow_ups

    sides = [(runtime, *side) for runtime, race in results["answers"].items() for side in race.items()]
    head = "", "A follow-up's first token", "With the KV cache passed by hand"
    return table(head, *(line(*side) for side in sides if "follow_up" in side[2]))


def _graphs(results):
    lines = [(name, duration(own["seconds"]), f"{own['cosine']:.4f}") for name, own in results["graphs"].items()]
    return table(("Encoder graph", "One tile", "Cosine to fp32"), *lines)


def _start(results):
    start = results["javascript_start"]
    figures = {
        "Node": [start["Node"][name]["first"] for name in ("inlaid", "stock")],
        "Chromium": [start["Chromium"][name]["first"] for name in ("inlaid", "stock")],
        "Chromium, second start": [start["Chromium"][name]["second"] for name in ("inlaid", "stock")],
    }
    lines = [(name, duration(ours), duration(stock), f"{ours / stock:.0%}") for name, (ours, stock) in figures.items()]
    ours, stock = start["bytes"].values()
    lines.append(("Gzipped size", f"{ours / 1e6:.1f} MB", f"{stock / 1e6:.1f} MB", f"{ours / stock:.0%}"))
    return table(("", "A `Processor`", "Stock Pyodide and numpy", "Share"), *lines)


def _main_thread(results):
    own = results["main_thread"]["demo"]
    return f"The longest of {own['tasks']:,} main-thread tasks took {duration(own['longest'])}."


def _memory(results):
    def line(runtime):
        run, photos = results["long_runs"][runtime], results["large_photos"][runtime]

        def course(key, show):
            return " → ".join(show(when[key]) for when in run.values()) if key in run["end"] else ""

        sizes = [f"{photos[size]['peak'] / 1e6:.0f} (+{photos[size]['added'] / 1e6:.0f})" for size in photos]
        courses = [course(key, lambda count: f"{count / 1e6:.0f}") for key in ("process", "pythonHeap")]
        return runtime, *courses, course("held", str), *sizes[:3], duration(photos["refusal"]["seconds"])

    head = "MB", "Process, 2,000 calls", "Pyodide's heap", "Tensors and graphs held", "12 MP", "120 MP", "200 MP"
    return table((*head, "Refusal"), *map(line, results["long_runs"]))


SECTIONS = {
    "felt": _felt,
    "summary": _summary_table,
    "cuda": _cuda_stand_in,
    "webgpu": _webgpu_stand_in,
    "smolvlm": _smolvlm,
    "families": _families,
    "repeats": _repeats,
    "chat": _chat,
    "answers": _answers,
    "graphs": _graphs,
    "start": _start,
    "main-thread": _main_thread,
    "memory": _memory,
}


def report(results, write):
    page = ROOT / "docs/performance.md"
    text = page.read_text(encoding="utf-8")
    for name, make in SECTIONS.items():
        try:
            body = make(results)
        except (KeyError, ValueError):
            print(f"\n(no figures yet for {name})")
            continue
        print(f"\n{body}")
        block = f"<!-- {name} -->\n{body}\n<!-- end -->"
        text = re.sub(f"<!-- {name} -->.*?<!-- end -->", lambda _, block=block: block, text, flags=re.DOTALL)
    if write:
        page.write_text(text, encoding="utf-8")
        subprocess.run(["npx", "biome", "format", "--write", page], cwd=ROOT, check=True)
        (ROOT / "docs/performance.svg").write_text(chart.draw(summary(results), times), encoding="utf-8")
