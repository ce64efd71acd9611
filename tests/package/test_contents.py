"""What the tarball holds, and its types."""

import json
import re
import tarfile

import pytest

from support.consumers import run
from support.paths import ROOT

TYPED = """\
import { Encoder, InlaidError, InputError, type Message, Model, Processor, type Tensor } from "inlaid";
const messages: Message[] = [{ role: "user", content: [{ type: "image", image: new Blob([]) }, "What is this?"] }];
const processor = await Processor.fromPretrained("owner/model", { signal: AbortSignal.timeout(1) });
export const ids: Tensor | undefined = (await processor.process(messages, { maxImageTokens: 256 })).tensors.input_ids;
const encoder = await Encoder.fromPretrained(new URL("file:///model/"), { dtype: "fp32" });
export const features: Float32Array | undefined = (await encoder.encode("cup.jpg"))[0]?.data;
for await (const piece of (await Model.fromPretrained("owner/model")).stream(messages)) piece.toUpperCase();
export const error: InlaidError = new InputError("code", "message");
// @ts-expect-error
await encoder.encode(3);
// @ts-expect-error
await Model.fromPretrained("owner/model", { device: "abacus" });
const model = await Model.fromPretrained("owner/model");
await model.generate(messages, { do_image_splitting: false, maxPixels: 9, imagesKwargs: { any_setting: 1 } });
// @ts-expect-error
await model.generate(messages, { maxTokens: 5 });
// @ts-expect-error
await model.generate([{ role: "usr", content: "x" }]);
// @ts-expect-error
await model.generate([{ role: "user", contnet: "x" }]);
// @ts-expect-error
await model.generate([{ role: "user", content: [{ type: "image", image: 42 }] }]);
"""


@pytest.mark.parametrize("dom", [True, False], ids=["DOM", "Node"])
@pytest.mark.parametrize(("module", "resolution"), [("nodenext", "nodenext"), ("preserve", "bundler")])
def test_the_types_compile(app, module, resolution, dom):
    canvas = 'await encoder.encode([document.createElement("canvas"), new Image(), new ImageData(1, 1)]);'
    (app / "typed.ts").write_text(TYPED + canvas * dom)
    options = {"module": module, "moduleResolution": resolution, "target": "es2022", "strict": True, "noEmit": True}
    options |= {"lib": ["es2022", "dom"], "types": []} if dom else {"lib": ["es2022"], "types": ["node"]}
    (app / "check.json").write_text(json.dumps({"compilerOptions": options, "files": ["typed.ts"]}))
    assert run(ROOT / "node_modules/.bin/tsc", "--project", "check.json", cwd=app).stdout == ""


def test_the_tarball_is_whole_and_fits_static_hosts(tarball):
    with tarfile.open(tarball) as archive:
        sizes = {member.name.removeprefix("package/"): member.size for member in archive}
        manifest = json.load(archive.extractfile("package/package.json"))
    assert set(re.findall(r'"\./(dist/[^"]+)"', json.dumps(manifest))) <= set(sizes)
    assert {name for name in sizes if not name.startswith("dist/")} == {"LICENSE", "README.md", "package.json"}
    assert max(sizes.values()) < 25 * 2**20  # the limit of Cloudflare Pages
    assert not {"install", "postinstall", "preinstall"} & set(manifest["scripts"])


def test_every_package_that_the_source_bundles_has_its_notice(app):
    source = "".join(path.read_text() for path in (ROOT / "js").rglob("*.ts"))
    imported = set(re.findall(r'^import (?!type)[^;]*? from "((?:@[\w-]+/)?[\w-]+)[/"]', source, re.MULTILINE))
    bundled = (imported | {"mediabunny", "onnxruntime-web"}) - {"inlaid", "sharp", "@huggingface/transformers"}
    text = (app / "node_modules/inlaid/dist/assets/licenses.txt").read_text()
    notices = dict(re.findall(r"^===== (\S+) \d\S+ \(.*?\) =====$(.*?)(?=^===== \S+ \d|\Z)", text, re.M | re.S))
    assert bundled <= set(notices)
    assert "Mozilla Public License" in notices["mediabunny"]
    assert all(len(notice) > 500 for notice in notices.values())


@pytest.mark.slow
@pytest.mark.parametrize("module", ["nodenext", "preserve"])
def test_the_types_of_the_drop_in_compile(transformers_app, module):
    (transformers_app / "typed.ts").write_text("""
        import { AutoProcessor, RawImage } from "inlaid/transformers";
        const processor = await AutoProcessor.from_pretrained("owner/model", { inlaid: { cacheBytes: 0 } });
        const { input_ids } = await processor("<image>", await RawImage.read("cup.jpg"));
        export const texts: string[] = processor.batch_decode(input_ids);
        // @ts-expect-error
        await processor.inlaid?.count(3);
    """)
    # transformers.js's own declarations do not pass a check.
    flags = "--strict", "--noEmit", "--skipLibCheck", "--target", "es2022", "--module", module
    assert run(ROOT / "node_modules/.bin/tsc", *flags, "typed.ts", cwd=transformers_app).stdout == ""
