/** The model menu, with what each model takes to download and what is stored of it. */

import { button, byId, h, setText } from "../dom";
import { megabytes } from "../format";
import type { ModelEntry } from "../settings";
import { onChange } from "../state/changes";
import type { Chat } from "../state/chat";
import { folderOf, free, storedBytes } from "../state/stored-models";

export function showModels(chat: Chat): void {
  const measure = async () => {
    const [bytes] = await Promise.all([storedBytes(""), ...rows.map((row) => row.measure())]);
    setText(byId("stored"), bytes ? `Models take ${megabytes(bytes)} on this device.` : "No model is stored.");
    byId("free-all").hidden = !bytes;
  };
  const freeing = (folder: string) => () => free(folder).then(measure);
  const rows = chat.settings.models.map((entry) => modelRow(chat, entry, freeing));
  byId("model-list").append(...rows.map(({ element }) => element));
  byId("free-all").addEventListener("click", freeing(""));
  byId("models").addEventListener("toggle", measure);

  let wasLoading = false;
  onChange(() => {
    const { entry, device } = chat.backend;
    setText(byId("model-title"), entry.title);
    byId("model").ariaLabel = `Model: ${entry.title}`;
    if (wasLoading && !device.loading && byId("models").matches(":popover-open")) measure();
    wasLoading = device.loading;
  });
}

function modelRow(chat: Chat, entry: ModelEntry, freeing: (folder: string) => () => void) {
  const folder = folderOf(entry, chat.settings.endpoint);
  const choice = h("input", { type: "radio", name: "model" });
  choice.checked = entry === chat.backend.entry;
  choice.addEventListener("change", () => chat.choose(entry));
  const sizes = h("span", { class: "fine" });
  const release = button({ class: "quiet", "aria-label": `Free ${entry.title}`, hidden: "" }, freeing(folder), "Free");
  return {
    element: h("div", {}, h("label", {}, choice, h("span", { class: "name" }, entry.title), sizes), release),
    async measure() {
      const bytes = await storedBytes(folder);
      const download = entry.megabytes && `${megabytes(entry.megabytes * 1e6)} download`;
      setText(sizes, [download, bytes ? `${megabytes(bytes)} stored` : "not stored"].filter(Boolean).join(" · "));
      release.hidden = !bytes;
    },
  };
}
