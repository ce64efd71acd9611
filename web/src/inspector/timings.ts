/** The time per stage, and what the caches saved. */

import type { Inspection, Reply } from "inlaid";
import { button, h } from "../dom";
import { counted, duration, number } from "../format";

const STAGES: Record<string, string> = {
  template: "Chat template",
  read: "Read and hash",
  plan: "Plan tiles",
  layout: "Lay out tokens",
  decode: "Decode",
  resize: "Resize",
  tensors: "Fill tensors",
  encode: "Encode tiles",
  prefill: "Read the prompt",
  generate: "Write",
};

/** @param contended Whether the model was at work meanwhile, in the same worker. */
export function inputTimings({ timings, items }: Inspection, contended: boolean, runUncached: () => void): HTMLElement {
  const hits = items.filter(({ cached }) => cached).length;
  return h(
    "div",
    {},
    table("Making the inputs", Object.entries(timings)),
    contended && h("p", { class: "hits fine" }, "The model was busy meanwhile, so these include waiting for it."),
    h(
      "p",
      { class: "hits fine" },
      items.length > 0 && `Cache hits: ${hits} of ${counted(items.length, "picture")}`,
      button({ class: "quiet", id: "uncached" }, runUncached, "Time it without the cache"),
    ),
  );
}

export function answerTimings({ timings, cachedTokens, promptTokens, encodedTiles }: Reply): HTMLElement {
  const stages = Object.entries(timings).filter(([stage]) => ["encode", "prefill", "generate"].includes(stage));
  const tiles = encodedTiles ? `${counted(encodedTiles, "tile")} had to be encoded.` : "No tile was left to encode.";
  const hits = `KV cache hits: ${number(cachedTokens)} of ${counted(promptTokens, "token")}. ${tiles}`;
  return h("div", {}, table("Answering", stages), h("p", { class: "hits fine" }, hits));
}

function table(title: string, stages: [string, number][]): HTMLElement {
  const total = stages.reduce((sum, [, seconds]) => sum + seconds, 0);
  const rows = stages.map(([stage, seconds]) => {
    const bar = h("span");
    bar.style.width = `${(100 * seconds) / total}%`;
    const name = h("th", { scope: "row" }, STAGES[stage] ?? stage);
    return h("tr", {}, name, h("td", { class: "bar" }, bar), h("td", {}, duration(seconds)));
  });
  const heading = h("h3", {}, title, h("span", {}, duration(total)));
  return h("div", {}, heading, h("table", { class: "stages", "aria-label": title }, ...rows));
}
