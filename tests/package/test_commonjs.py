"""`require("inlaid")`, in Node and under Jest."""

import json

import pytest

from support.consumers import install, locked, run
from support.paths import ROOT

# Before 20.19, Node could not `require` an ES module.
OLDER_NODE = ["--no-experimental-require-module"] if "require-module" in run("node", "--help", cwd=ROOT).stdout else []
ASK = """
const { InputError, Model } = require("inlaid");
const { inlaid } = require("inlaid/ai-sdk");
async function ask() {
  const model = await Model.fromPretrained("%(public)s/model");
  const photo = require("node:fs").readFileSync("%(public)s/cup.png");
  const content = [{ type: "file", mediaType: "image/png", data: photo }, { type: "text", text: "What is this?" }];
  const result = await inlaid(model).doGenerate({ prompt: [{ role: "user", content }], maxOutputTokens: 6 });
  const error = await model.generate([]).catch((error) => error);
  return [result.providerMetadata.inlaid.tokenIds, error instanceof InputError];
}
"""
JEST = """
test("the model answers", async () => expect(await ask()).toEqual([%(tokens)s, true]), 120_000);

test("the provider works with the SDK", async () => {
  const model = inlaid(Model.fromPretrained("%(public)s/model"));
  const result = require("ai").streamText({ model, prompt: "Hi", maxOutputTokens: 3 });
  expect((await result.usage).outputTokens).toBe(3);
}, 120_000);

test("raw pixels go to a fallback", async () => {
  const server = require("node:http").createServer((request, response) => response.writeHead(400).end());
  const asked = require("node:events").once(server.listen(0, "127.0.0.1"), "request");
  await require("node:events").once(server, "listening");
  const fallback = { url: `http://127.0.0.1:${server.address().port}`, runOn: "server" };
  const pixels = { data: new Uint8Array(3), width: 1, height: 1, channels: 3 };
  const error = await (await Model.fromPretrained("owner/model", { fallback })).encode(pixels).catch((error) => error);
  server.close();
  expect(error.code).not.toBe("invalid_source");
  expect((await asked)[0].method).toBe("POST");
});
"""
# Jest gives each test file a copy of `process`, whose environment native code does not see.
TELEMETRY = """
test("telemetry is turned off in the real environment", async () => {
  const real = require("node:vm").runInThisContext("process").env;
  delete real.ORT_DISABLE_TELEMETRY;
  await expect(require("inlaid").Processor.fromPretrained("./absent/")).rejects.toThrow();
  expect(real.ORT_DISABLE_TELEMETRY).toBe("1");
}, 120_000);
"""


def test_a_script_can_require_it(public, tokens):
    source = ASK % {"public": public} + "ask().then((found) => console.log(JSON.stringify(found)))"
    done = run("node", *OLDER_NODE, "--input-type=commonjs", "--eval", source, cwd=ROOT)
    assert (json.loads(done.stdout), done.stderr) == ([tokens, True], "")


@pytest.mark.parametrize(
    "entry", ["inlaid", "inlaid/ai-sdk", pytest.param("inlaid/transformers", marks=pytest.mark.slow)]
)
def test_both_forms_have_the_same_names_and_are_one_module_where_node_can(entry):
    source = f"""import("{entry}").then((imported) => {{
        const required = require("{entry}");
        const same = Object.keys(required).every((name) => required[name] === imported[name]);
        const missing = Object.keys(imported).filter((name) => !(name in required));
        console.log(JSON.stringify([missing, same === !!process.features.require_module]));
    }})"""
    for flags in ([], OLDER_NODE):
        assert json.loads(run("node", *flags, "--input-type=commonjs", "--eval", source, cwd=ROOT).stdout) == [[], True]


@pytest.mark.slow
def test_jest_needs_no_settings(tarball, tmp_path, public, tokens):
    app = install(tmp_path, tarball, "jest@30", locked("ai"), locked("zod"))
    (app / "package.json").write_text("{}")
    (app / "model.test.js").write_text((ASK + JEST) % {"public": public, "tokens": tokens})
    (app / "telemetry.test.js").write_text(TELEMETRY)
    report = run("npx", "jest", cwd=app, NO_COLOR="1").stderr
    assert "4 passed, 4 total" in report and "did not exit" not in report
