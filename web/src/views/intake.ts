/** The ways in for a picture: dropping, pasting, picking and the samples. */

import { button, byId, h } from "../dom";
import { fetchSample, SAMPLES, type Sample, sampleUrl } from "../samples";
import { onChange } from "../state/changes";
import type { Chat } from "../state/chat";
import { offerCamera } from "./camera";
import { focusQuestion } from "./composer";

type Attach = (files: Iterable<File>) => void;

export function takePictures(chat: Chat): void {
  const attach: Attach = (files) => {
    chat.attach(files);
    focusQuestion();
  };
  takeDrops(attach);
  takePicks(attach);
  offerCamera(attach);
  offerSamples(chat, attach);
  onChange(() => {
    const { takesVideo } = chat.backend.detail;
    byId<HTMLInputElement>("files").accept = takesVideo ? "image/*,video/*" : "image/*";
    byId("pick").title = byId("pick").ariaLabel = takesVideo ? "Add pictures or videos" : "Add pictures";
  });
  addEventListener("paste", (event) => {
    const { files, types = [] } = event.clipboardData ?? {};
    // A spreadsheet or a word processor adds a picture of the text that was copied.
    if (!files?.length || (types.includes("text/plain") && types.includes("text/html"))) return;
    event.preventDefault();
    attach(files);
  });
}

function takePicks(attach: Attach): void {
  byId("pick").addEventListener("click", () => byId("files").click());
  for (const input of [byId<HTMLInputElement>("files"), byId<HTMLInputElement>("capture")]) {
    const take = () => {
      if (input.files?.length) attach(input.files);
      input.value = ""; // or picking the same file again would be no change
    };
    input.addEventListener("change", take);
    take(); // what was picked before the script ran
  }
}

function takeDrops(attach: Attach): void {
  let depth = 0; // entering a child comes before leaving its parent
  const on = (type: "dragenter" | "dragover" | "dragleave" | "drop", handle: (files: FileList) => void) =>
    addEventListener(type, (event) => {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      handle(event.dataTransfer.files);
      byId("drop-hint").hidden = depth <= 0;
    });
  on("dragenter", () => depth++);
  on("dragover", () => {});
  on("dragleave", () => depth--);
  on("drop", (files) => {
    depth = 0;
    attach(files);
  });
}

function offerSamples(chat: Chat, attach: Attach): void {
  const [toggle, tray] = [byId("show-samples"), byId("sample-tray")];
  const showTray = (shown: boolean) => {
    [tray.hidden, toggle.ariaExpanded] = [!shown, String(shown)];
  };
  const using = (sample: Sample, use: (file: File) => void) => () =>
    fetchSample(sample).then(use, () => chat.report(`${sample.name} could not be fetched. Check your connection.`));

  toggle.addEventListener("click", () => showTray(toggle.ariaExpanded !== "true"));
  for (const sample of SAMPLES) {
    const { label, question } = sample;
    const image = () => h("img", { src: sampleUrl(sample), alt: "" });
    const ask = using(sample, (file) => {
      chat.askAbout(file, question);
      focusQuestion();
    });
    const add = using(sample, (file) => {
      showTray(false);
      attach([file]);
    });
    const card = button(
      { class: "card", "aria-label": `${label}: ${question}` },
      ask,
      image(),
      h("span", {}, question),
    );
    byId("samples").append(h("li", {}, card));
    tray.append(button({ "aria-label": `Attach ${label}` }, add, image(), label));
  }
}
