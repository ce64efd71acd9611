"""Tokens a second for text chats that run together, beside one chat: python -m bench.batching [MODEL_FOLDER]

Each figure is the median of the rounds, which take turns. It counts the time for the prompts too.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from statistics import median
from time import perf_counter

from inlaid import Model
from support import runtimes
from support.real_model import exported_smolvlm

SUBJECTS = ("tides", "bread", "a lost key", "the first snow of the year", "bees", "maps", "an old violin", "trains")
IN_NODE = """async (model, chats, tokens) => {
    const [start, options] = [performance.now(), { minNewTokens: tokens, maxNewTokens: tokens, cache: false }];
    await Promise.all(chats.map((chat) => model.generate(chat, options)));
    return (performance.now() - start) / 1000;
}"""


def in_python(model, chats, tokens):
    start = perf_counter()
    with ThreadPoolExecutor(len(chats)) as threads:
        list(
            threads.map(
                lambda chat: model.generate(chat, min_new_tokens=tokens, max_new_tokens=tokens, cache=False), chats
            )
        )
    return perf_counter() - start


def measure(name, run, arguments):
    rates = {size: [] for size in arguments.chats}
    for number in range(-1, arguments.rounds):
        for size in arguments.chats:
            chats = [[{"role": "user", "content": f"Write about {SUBJECTS[n % 8]}."}] for n in range(size)]
            seconds = run(chats, arguments.tokens if number >= 0 else 4)
            rates[size] += [size * arguments.tokens / seconds] * (number >= 0)
    one, *more = map(median, rates.values())
    print(f"| {name} | {one:.0f} |", *(f"{rate:.0f}, {rate / one:.1f}× |" for rate in more))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--chats", type=int, nargs="+", default=[1, 8, 32])
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--dtype", default="int8")
    parser.add_argument("--runtimes", nargs="+", default=["Python", "Node"])
    arguments = parser.parse_args()
    folder = (arguments.folder or exported_smolvlm()).resolve()
    print("| Tokens a second |", *(f"{size} at once |" for size in arguments.chats))
    if "Python" in arguments.runtimes:
        model = Model.from_pretrained(folder, dtype=arguments.dtype)
        measure("Python", lambda *given: in_python(model, *given), arguments)
    if "Node" in arguments.runtimes:
        with closing(runtimes.Node()) as node:
            remote = node.model(folder, dtype=arguments.dtype)
            measure("Node", lambda *given: node.run(IN_NODE, remote, *given), arguments)


if __name__ == "__main__":
    main()
