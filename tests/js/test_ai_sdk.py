"""`inlaid/ai-sdk` under the real AI SDK. The checkout has version 6, and the slow run installs version 7."""

import base64

import pytest

from inlaid import InputError, Model
from inlaid.export import export
from support.consumers import install, run
from support.conversations import image, png, refusal, user
from support.paths import ROOT
from support.scripted import say, scripted_model
from support.site import Site
from support.tiny import build
from support.videos import make_video

ENTRY = f"""
export * from "ai";
export {{ z }} from "zod";
export {{ inlaid as provider }} from "{ROOT}/dist/ai-sdk.js";
"""
# Each way to ask, with the same result. `streamText` reports an error as a part.
WAYS = {
    "generateText": "(call) => sdk.generateText(call)",
    "streamText": """async (call) => {
        const result = sdk.streamText({ ...call, onError() {} });
        for await (const part of result.fullStream) if (part.type === "error") throw part.error;
        return result;
    }""",
}
READ = """async (result) => {
    const last = (await result.steps).at(-1);
    const { text, reasoningText, finishReason, usage, warnings, toolCalls, providerMetadata } = last;
    return { text, reasoningText, finishReason, usage, warnings, toolCalls, ...providerMetadata.inlaid };
}"""
CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "%s"}}\n</tool_call>'
WEATHER = "{ description: 'Looks it up', inputSchema: sdk.z.object({ city: sdk.z.string() }) }"
PICTURE = png()


class Sdk:
    """Runs functions that see the SDK as `sdk`, and the two models as `tiny` and `scripted`."""

    def __init__(self, runtime, version, bundle, **folders):
        self.runtime, self.version = runtime, version
        self._given = [bundle, *map(runtime.model, folders.values())]

    def run(self, source, *given):
        return self.runtime.run(
            f"""async (bundle, tiny, scripted, ...given) => {{
                globalThis.AI_SDK_LOG_WARNINGS = false;
                const sdk = await import(bundle);
                const read = {READ};
                return ({source})(...given);
            }}""",
            *self._given,
            *given,
        )

    def ask(self, *parts, way="generateText", model="tiny", settings=None, **call):
        """`parts` make one user message, unless the call has `messages`."""
        content = [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]
        source = f"""async (settings, call) =>
            read(await ({WAYS[way]})({{ ...call, model: sdk.provider({model}, settings) }}))"""
        return self.run(source, settings or {}, {"messages": [{"role": "user", "content": content}], **call})


def file(data, kind="image/png", **more):
    return {"type": "file", "mediaType": kind, "data": data, **more}


@pytest.fixture(scope="module")
def scripted_folder(tmp_path_factory):
    return scripted_model(tmp_path_factory.mktemp("scripted") / "model")


@pytest.fixture(scope="module", params=[6, pytest.param(7, marks=pytest.mark.slow)], ids="ai{}".format)
def installed(request, tmp_path_factory):
    """The SDK's version, and a folder with it and the checkout installed."""
    folder = tmp_path_factory.mktemp("sdk")
    if request.param == 7:
        install(folder, "ai@7", "zod@4")
    else:
        (folder / "node_modules").mkdir()
        for name in ("ai", "zod"):
            (folder / "node_modules" / name).symlink_to(ROOT / "node_modules" / name)
    (folder / "node_modules/inlaid").symlink_to(ROOT)
    (folder / "node.mjs").write_text(ENTRY)
    flags = "--bundle", "--format=esm", "--external:inlaid"
    bundle = run(ROOT / "node_modules/.bin/esbuild", "node.mjs", *flags, cwd=folder).stdout
    (folder / "chromium.mjs").write_text(bundle.replace('from "inlaid"', 'from "/dist/browser.js"'))
    return request.param, folder


@pytest.fixture(scope="module")
def sdk(javascript, installed, tiny_folder, scripted_folder):
    version, folder = installed
    return Sdk(javascript, version, folder / f"{javascript.name}.mjs", tiny=tiny_folder, scripted=scripted_folder)


@pytest.fixture(params=WAYS)
def way(request):
    return request.param


def test_a_picture_gets_the_models_own_reply(sdk, way, tiny_folder):
    model, settings = sdk.runtime.model(tiny_folder), {"cacheSalt": way}
    messages = [{"role": "system", "content": "Be brief."}, user(image(PICTURE), "What?")]
    reply = model.generate(messages, max_new_tokens=6)
    call = {"way": way, "settings": settings, "system": "Be brief.", "maxOutputTokens": 6}
    first = sdk.ask(file(PICTURE), "What?", **call)
    assert (first["text"], first["tokenIds"], first["warnings"]) == (reply.text, list(reply.token_ids), [])
    assert (first["usage"]["inputTokens"], first["usage"]["outputTokens"]) == (reply.prompt_tokens, 6)
    assert (first["finishReason"], first["usage"]["inputTokenDetails"]["cacheReadTokens"]) == ("length", 0)

    encoded = base64.b64encode(PICTURE).decode()
    for part in (file(encoded), file(f"data:image/png;base64,{encoded}"), {"type": "image", "image": PICTURE}):
        again = sdk.ask(part, "What?", **call)
        details = again["usage"]["inputTokenDetails"]
        assert (again["tokenIds"], again["encodedTiles"]) == (first["tokenIds"], 0)
        assert 0 < details["cacheReadTokens"] == reply.prompt_tokens - details["noCacheTokens"]


def test_each_setting_reaches_the_model_and_the_most_specific_wins(sdk):
    options = sdk.run(
        """async () => {
            const seen = [];
            const spy = { generate: (messages, options) => (seen.push(options), scripted.generate(messages, options)) };
            const model = sdk.provider(spy, { maxNewTokens: 2, topK: 9, minP: 0.1, seed: 1, modelId: "mine" });
            await sdk.generateText({ model, prompt: "Hi" });
            const { response } = await sdk.generateText({
                model, prompt: "Hi", maxOutputTokens: 3, temperature: 0, topP: 0.5, topK: 4, seed: 0,
                presencePenalty: 1, frequencyPenalty: -1, stopSequences: ["x"],
                providerOptions: { inlaid: { topK: 5, minP: undefined }, other: { unknown: 1 } },
            });
            return [...seen.map(({ toolChoice, ...rest }) => rest), response.modelId];
        }"""
    )
    sampling = {"temperature": 0, "topP": 0.5, "presencePenalty": 1, "frequencyPenalty": -1, "stop": ["x"]}
    assert options == [
        {"maxNewTokens": 2, "topK": 9, "minP": 0.1, "seed": 1},
        {"maxNewTokens": 3, "topK": 5, "minP": 0.1, "seed": 0, **sampling},
        "mine",
    ]


def messages_of(sdk, messages):
    """What the provider hands to the model."""
    return sdk.run(
        """async (messages) => {
            let seen;
            const spy = { generate: (given) => ((seen = given), scripted.generate([{ role: "user", content: "Hi" }])) };
            await sdk.generateText({ model: sdk.provider(spy), messages });
            return seen;
        }""",
        messages,
    )


def test_every_kind_of_history_is_kept(sdk, scripted_folder):
    def called(number):
        return {"type": "tool-call", "toolCallId": str(number), "toolName": "look", "input": {"n": number}}

    def result(number, kind, **fields):
        return {
            "type": "tool-result",
            "toolCallId": str(number),
            "toolName": "look",
            "output": {"type": kind, **fields},
        }

    def calls(*numbers):
        return [
            {"id": str(n), "type": "function", "function": {"name": "look", "arguments": f'{{"n":{n}}}'}}
            for n in numbers
        ]

    def answer(number, content):
        return {"role": "tool", "tool_call_id": str(number), "name": "look", "content": content}

    encoded, words = base64.b64encode(PICTURE).decode(), {"type": "text", "text": "Café"}
    shown = {"type": "image-data", "mediaType": "image/png", "data": encoded}
    notes = [file("Café".encode(), "text/plain"), file(base64.b64encode("Café".encode()).decode(), "text/markdown")]
    results = [result(1, "json", value=[1]), result(2, "error-text", value="No"), result(3, "execution-denied")]
    elsewhere = [called(0) | {"providerExecuted": True}, result(0, "text", value="Found")]
    found = messages_of(
        sdk,
        [
            {"role": "user", "content": notes},
            {"role": "assistant", "content": []},
            {"role": "user", "content": "Café"},
            {"role": "assistant", "content": [{"type": "reasoning", "text": "Hm"}, *elsewhere, words]},
            {"role": "assistant", "content": list(map(called, (1, 2, 3, 4)))},
            {"role": "tool", "content": [*results, result(4, "content", value=[words, shown])]},
        ],
    )
    assert found == [
        {"role": "user", "content": [words, words]},
        {"role": "assistant", "content": ""},
        {"role": "user", "content": [words]},
        {"role": "assistant", "content": [], "reasoning_content": "Hm", "tool_calls": calls(0)},
        answer(0, "Found"),
        {"role": "assistant", "content": [words]},
        {"role": "assistant", "content": [], "tool_calls": calls(1, 2, 3, 4)},
        answer(1, "[1]"),
        answer(2, "No"),
        answer(3, "The call was denied."),
        answer(4, [words, {"type": "image", "base64": encoded, "detail": None}]),
    ]
    assert Model.from_pretrained(scripted_folder).generate([*found, user(say("Seen"))]).text == "Seen"


def test_tools_make_a_round_trip(sdk, way):
    found = sdk.run(
        f"""async (prompt, forecast) => {{
            const cities = [];
            const weather = {{ ...{WEATHER}, execute: ({{ city }}) => (cities.push(city), forecast) }};
            const call = {{ model: sdk.provider(scripted), prompt, tools: {{ weather }} }};
            const steps = await (await ({WAYS[way]})({{ ...call, stopWhen: sdk.stepCountIs(3) }})).steps;
            return [cities, steps.map((step) => [step.text.trim(), step.finishReason, step.warnings])];
        }}""",
        say("Looking.\n" + CALL % "Oslo" + "\n" + CALL % "Köln"),
        say("It rains."),
    )
    assert found == [["Oslo", "Köln"], [["Looking.", "tool-calls", []], ["It rains.", "stop", []]]]


def test_a_model_with_no_tools_calls_one_when_it_must_and_says_what_it_did_not_see(sdk, way):
    forced, free = sdk.run(
        f"""async () => {{
            const order = {{ inputSchema: sdk.z.object({{ drink: sdk.z.enum(["tea"]) }}) }};
            const call = {{ model: sdk.provider(tiny), prompt: "Hi", tools: {{ weather: {WEATHER}, order }} }};
            const ask = async (more) => read(await ({WAYS[way]})({{ ...call, ...more }}));
            const toolChoice = {{ type: "tool", toolName: "order" }};
            return [await ask({{ toolChoice }}), await ask({{ maxOutputTokens: 2 }})];
        }}"""
    )
    assert [(call["toolName"], call["input"]) for call in forced["toolCalls"]] == [("order", {"drink": "tea"})]
    assert free["toolCalls"] == [] and "not shown them" in free["notes"][0]
    assert way == "streamText" or free["warnings"] == [{"type": "other", "message": free["notes"][0]}]


def test_structured_output_fits_its_schema(sdk, way):
    one, listed, choice, anything = sdk.run(
        f"""async (script) => {{
            const {{ Output, z }} = sdk;
            const schema = z.object({{ alt: z.string().max(8), cups: z.number().int().min(1).max(3).nullable() }});
            const ask = async (model, output, prompt = "Hi") =>
                (await ({WAYS[way]})({{ model: sdk.provider(model), prompt, output }})).output;
            return Promise.all([
                ask(tiny, Output.object({{ schema, name: "alt" }})),
                ask(scripted, Output.array({{ element: z.boolean() }}), script),
                ask(tiny, Output.choice({{ options: ["yes", "no"] }})),
                ask(scripted, Output.json(), script),
            ]);
        }}""",
        say('{"elements": [true, false]}'),
    )
    assert len(one["alt"]) <= 8 and one["cups"] in (1, 2, 3, None) and choice in ("yes", "no")
    assert (listed, anything) == ([True, False], {"elements": [True, False]})


def test_reasoning_is_apart_from_the_text(sdk, way):
    asked = {"reasoning": "high"} if sdk.version == 7 else {"providerOptions": {"inlaid": {"reasoningEffort": "high"}}}
    found = sdk.ask(say("<think>\nHm, so.\n</think>\n\nYes é"), way=way, model="scripted", **asked)
    assert (found["reasoningText"], found["text"], found["finishReason"]) == ("Hm, so.", "Yes é", "stop")


def test_a_stream_opens_and_closes_each_block(sdk):
    kinds = sdk.run(
        """async (text) => {
            const { stream } = await sdk.provider(scripted).doStream({
                prompt: [{ role: "user", content: [{ type: "text", text }] }],
                tools: [{ type: "function", name: "weather", inputSchema: { type: "object" } }],
                includeRawChunks: true,
            });
            const parts = [];
            for await (const part of stream) parts.push(part);
            const raw = parts.filter(({ type }) => type === "raw").map(({ rawValue }) => rawValue.id);
            const kinds = parts.map(({ type }) => type).filter((type) => type !== "raw");
            const whole = String(raw) === String(parts.at(-1).providerMetadata.inlaid.tokenIds);
            return whole && kinds.filter((type, n) => type !== kinds[n - 1]).join(" ");
        }""",
        say("<think>\nHm\n</think>\n\nSo." + CALL % "Oslo"),
    )
    assert kinds == (
        "stream-start reasoning-start reasoning-delta reasoning-end text-start text-delta "
        "tool-input-start tool-input-delta text-end tool-input-end tool-call finish"
    )


def test_what_cannot_be_honoured_is_a_warning(sdk, way):
    found = sdk.run(
        f"""async () => read(await ({WAYS[way]})({{
            model: sdk.provider(scripted), prompt: "Hi", stopSequences: ["x"], toolChoice: "none",
            output: sdk.Output.choice({{ options: ["a"], description: "A letter" }}),
            tools: {{
                weather: {{ ...{WEATHER}, inputExamples: [{{ input: {{ city: "Oslo" }} }}] }},
                search: {{ ...{WEATHER}, type: "provider", id: "other.search", args: {{}} }},
            }},
        }}))"""
    )
    features = ["inputExamples", "the tool other.search", "responseFormat.description", "stopSequences"]
    assert [warning["feature"] for warning in found["warnings"]] == features
    if sdk.version == 7:
        found = sdk.ask("Hi", way=way, reasoning="high", maxOutputTokens=2)
        assert [warning["feature"] for warning in found["warnings"]] == ["reasoning"] and len(found["tokenIds"]) == 2
        refusal("invalid_option", sdk.ask, "Hi", way=way, reasoning="high", topP=7)


def test_a_video_is_a_file_too(sdk, tmp_path):
    folder = export(build("qwen2-vl", tmp_path / "checkpoint"), tmp_path / "model", dtypes=["fp32"], progress=False)
    model, clip = sdk.runtime.model(folder), make_video(8)
    reply = model.generate([user({"type": "video", "video": clip})], max_new_tokens=4)
    source = """async (model, part) => read(await sdk.generateText({
        model: sdk.provider(model), messages: [{ role: "user", content: [part] }], maxOutputTokens: 4,
    }))"""
    for data in (clip, base64.b64encode(clip).decode()):
        found = sdk.run(source, model, file(data, "video/mp4"))
        assert (found["tokenIds"], found["usage"]["inputTokens"]) == (list(reply.token_ids), reply.prompt_tokens)


def test_bad_requests_get_inlaids_errors(sdk, way):
    assert "application/pdf" in refusal("invalid_message", sdk.ask, file(b"%PDF", "application/pdf"), way=way).message
    refusal("not_an_image", sdk.ask, file(b"no picture at all, only words"), way=way)
    refusal("invalid_source", sdk.ask, file(b"\xff\xfe", "text/plain"), way=way)
    refusal("unknown_option", sdk.ask, "Hi", way=way, providerOptions={"inlaid": {"maxTokens": 2}})
    refusal("invalid_option", sdk.ask, "Hi", way=way, providerOptions={"inlaid": {"allowedHosts": []}})


def test_no_part_opens_a_local_file(sdk, tmp_path):
    (path := tmp_path / "private.png").write_bytes(PICTURE)
    url, claimed = path.as_uri(), {"allowedHosts": []}
    with pytest.raises(AssertionError, match="URL scheme must be"):  # the SDK's own refusal
        sdk.ask(file(url))
    refusal("source_refused", sdk.ask, file(url), settings=claimed)
    refusal("invalid_message", sdk.ask, file(url, "text/plain"), settings=claimed)
    refusal("invalid_source", sdk.ask, file(str(path)))
    # The SDK does not look at the URLs in an assistant's message.
    refusal("source_refused", sdk.ask, messages=[{"role": "assistant", "content": [file(url)]}, user("What?")])

    options = {"inlaid": {"path": str(path), "image": str(path), "uuid": "theirs", "detail": "low"}}
    (found,) = messages_of(sdk, [{"role": "user", "content": [file(PICTURE, providerOptions=options)]}])
    assert found["content"] == [{"type": "image", "image": PICTURE, "detail": "low"}]


def test_allowed_hosts_are_the_only_ones_fetched(sdk):
    with Site({"Access-Control-Allow-Origin": "*"}) as site:
        site.routes["/cup.png"] = lambda request: request.answer(200, PICTURE)
        part = file(f"{site.url}/cup.png")
        refusal("source_refused", sdk.ask, part, settings={"allowedHosts": []})
        assert site.requests == []
        fetched = sdk.ask(part, settings={"allowedHosts": [site.host]}, maxOutputTokens=4)
    assert fetched["tokenIds"] == sdk.ask(file(PICTURE), maxOutputTokens=4)["tokenIds"]


def test_aborting_or_leaving_ends_the_reply(sdk):
    found = sdk.run(
        """async () => {
            const replies = [];
            const spy = {
                generate: (...given) => tiny.generate(...given),
                stream: (...given) => (replies.push(tiny.stream(...given)), replies.at(-1)),
            };
            const long = { minNewTokens: 500 };
            const failure = (promise) => promise.then(() => "finished", (error) => error.name);
            const [streaming, working, loading] = Array.from({ length: 3 }, () => new AbortController());

            let last;
            const call = { model: sdk.provider(spy, long), prompt: "Hi" };
            for await (last of sdk.streamText({ ...call, abortSignal: streaming.signal }).fullStream) {
                if (last.type === "text-delta") streaming.abort();
            }
            const prompt = [{ role: "user", content: [{ type: "text", text: "Hi" }] }];
            await (await call.model.doStream({ prompt })).stream.cancel();

            const ask = (model, { signal }) => failure(sdk.generateText({ model, prompt: "Hi", abortSignal: signal }));
            const stopped = ask(sdk.provider(tiny, { ...long, onProgress: () => working.abort() }), working);
            const waited = ask(sdk.provider(new Promise(() => {})), loading);
            setTimeout(() => loading.abort());
            return Promise.all([last.type, ...replies.map(({ reply }) => failure(reply)), stopped, waited]);
        }"""
    )
    assert found == ["abort", *["AbortError"] * 4]


def test_a_failure_in_the_middle_of_a_stream_is_reported(sdk, tiny_folder):
    found = sdk.run(
        """async (folder) => {
            const loading = inlaid.Model.fromPretrained(folder);
            const errors = [];
            const model = sdk.provider(loading, { minNewTokens: 500 });
            const result = sdk.streamText({ model, prompt: "Hi", onError: ({ error }) => errors.push(error.code) });
            for await (const _ of result.textStream) await (await loading).dispose();
            return [errors, await result.finishReason];
        }""",
        tiny_folder,
    )
    assert found == [["disposed"], "error"]


def test_a_load_that_failed_fails_each_call(sdk):
    with pytest.raises(InputError, match="no such model"):
        sdk.run("""async () => {
            const model = sdk.provider(Promise.reject(new inlaid.InputError("code", "no such model")));
            await new Promise((resolve) => setTimeout(resolve));
            await sdk.generateText({ model, prompt: "Hi" });
        }""")


@pytest.mark.parametrize("extension", ["mts", "cts"])
def test_the_types_fit_the_sdk(installed, extension):
    version, folder = installed
    (folder / f"typed.{extension}").write_text("""
        import { streamText, wrapLanguageModel } from "ai";
        import { Model } from "inlaid";
        import { inlaid, type InlaidCallOptions } from "inlaid/ai-sdk";
        const model = inlaid(Model.fromPretrained("owner/model"), { maxImageTokens: 64, allowedHosts: [] });
        streamText({ model, prompt: "Hi", providerOptions: { inlaid: { minP: 0.1 } satisfies InlaidCallOptions } });
        wrapLanguageModel({ model, middleware: [] });
        // @ts-expect-error
        inlaid(Model.fromPretrained("owner/model"), { maxTokens: 64 });
    """)
    module = "node16" if version == 6 else "nodenext"  # version 7 is only an ES module
    flags = "--strict", "--noEmit", "--skipLibCheck", "--module", module
    assert run(ROOT / "node_modules/.bin/tsc", *flags, f"typed.{extension}", cwd=folder).stdout == ""
