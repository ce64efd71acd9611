"""From file bytes to tensors."""

from bench.contenders import PEERS, alternate, line_up
from bench.workloads import FAMILIES, family_folder


def _peers(runtime, family, case):
    """Those that can do the case at all."""
    if case == "32 frames":  # transformers resizes video only with torchvision, and transformers.js takes none
        return ("torchvision",) if runtime == "Python" and family.startswith("Qwen") else ()
    if case == "30,000 tokens" and family != "SmolVLM":  # the others have stand-in vocabularies
        return ()
    # transformers.js fails on several pictures for Qwen. The 48 MP case has the output of the 12 MP one.
    if runtime != "Python" and family.startswith("Qwen") and case in ("8 pictures", "48 MP"):
        return ()
    if (family == "Florence-2" and case == "8 pictures") or (family == "LLaVA-NeXT" and runtime != "Python"):
        return ()
    return PEERS[runtime]


def files(run):
    results = {}
    for runtime in run.runtimes:
        with line_up(runtime) as contenders:
            for family in (name for name in FAMILIES if run.wants(name) and _peers(runtime, name, "")):
                folder = family_folder(family, run.home, javascript=runtime != "Python")
                for contender in contenders.values():
                    contender("open", folder, family, False)
                for case, messages in run.workloads.cases.items():
                    if peers := _peers(runtime, family, case):
                        racing = {name: contenders[name] for name in ("inlaid", *peers)}
                        times = alternate(racing, run.rounds, lambda _, c, __, m=messages: c("process", m, {}))
                        results[f"{runtime}|{family}|{case}"] = run.show(f"{runtime}, {family}, {case}", times)
    return results


def repeats(run):
    """A ten-turn chat, and one photo sent twice, with caches on. A new salt each round starts from an empty cache."""
    results, turns, photo = {}, run.workloads.chat(), run.workloads.cases["12 MP"]

    def chat(name, contender, number):
        salt = {"cache_salt": f"chat {number}"}
        figures = {"seconds": sum(contender("process", turn, salt)["seconds"] for turn in turns)}
        if name == "inlaid":
            figures["fill"] = sum(contender("fill", turn, salt) for turn in turns)
            # As `Model` works: ids for the whole chat, and pixels only for a picture that is new.
            salt = {"cache_salt": f"lean {number}"}
            calls = [(turn, salt | {"pixels": False}) for turn in turns]
            calls += [(turn[-1:], salt) for turn in turns if len(turn[-1]["content"]) > 1]
            figures["new_only"] = sum(contender("process", *call)["seconds"] for call in calls)
        return figures

    def twice(_, contender, number):
        salt = {"cache_salt": f"twice {number}"}
        calls = {"first": salt, "again": salt, "ids_only": salt | {"pixels": False}}
        return {key: contender("process", photo, options)["seconds"] for key, options in calls.items()}

    for runtime in run.runtimes:
        with line_up(runtime) as contenders:
            for contender in contenders.values():
                contender("open", family_folder("SmolVLM", run.home), "SmolVLM", True)
            results[f"{runtime}|chat"] = run.show(f"{runtime}, chat", alternate(contenders, min(run.rounds, 3), chat))
            ours = {"inlaid": contenders["inlaid"]}
            results[f"{runtime}|twice"] = run.show(f"{runtime}, twice", alternate(ours, 2 * run.rounds, twice))
    return results
