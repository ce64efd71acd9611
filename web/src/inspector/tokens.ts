/** The prompt as a strip of tokens, with each picture's span and the mask of places that take its features. */

import type { Inspection } from "inlaid";
import { button, h } from "../dom";
import { counted, number } from "../format";
import { itemName, tileCount } from "./tiles";

type Token = Inspection["tokens"][number];

/** Laying out a whole long chat at once would stall the page. */
const PAGE = 300;

export function tokensView(inspection: Inspection): HTMLElement {
  const { tokens, items, length, dropped } = inspection;
  const strip = h("div", { class: "strip", role: "group", "aria-label": "Tokens", tabindex: 0 });
  const tiles = tileNumbers(inspection);
  let from = tokens.length;
  const showEarlier = () => {
    const page = tokens.slice(Math.max(from - PAGE, 0), from);
    from -= page.length;
    strip.prepend(...page.map((token) => chip(token, tiles.get(token))));
    earlier.hidden = from === 0;
  };
  const earlier = button({ class: "quiet" }, showEarlier, "Show earlier tokens");
  showEarlier();
  strip.addEventListener("pointerover", ({ target }) => highlight((target as HTMLElement).dataset));
  strip.addEventListener("pointerleave", () => highlight({}));
  requestAnimationFrame(() => strip.scrollTo({ top: strip.scrollHeight }));

  const spans = items.map(({ modality, offset, length, tokens }, index) => {
    const text = `tokens ${number(offset)} to ${number(offset + length - 1)}, of which ${number(tokens)} take features`;
    return h("li", { class: `hue-${index % 3}` }, h("b", {}, `${itemName(modality, index)}: `), text);
  });
  return h(
    "div",
    {},
    h("h3", {}, "The prompt", h("span", {}, counted(length, "token"))),
    mask(inspection),
    earlier,
    strip,
    h("ul", { class: "spans fine", "aria-label": "Image spans" }, ...spans),
    dropped.length > 0 && h("p", { class: "fine" }, `${counted(dropped.length, "earlier message")} did not fit.`),
  );
}

export function tensorsView({ tensors, family }: Inspection): HTMLElement {
  const rows = Object.entries(tensors).map(([name, { type, dims }]) =>
    h("tr", {}, h("th", { scope: "row" }, name), h("td", {}, type), h("td", {}, dims.join("×"))),
  );
  const table = h("table", { class: "tensors", "aria-label": "Tensors" }, ...rows);
  return h("div", {}, h("h3", {}, "Tensors", h("span", {}, family)), table);
}

function classOf({ kind, item }: Token): string {
  return item === null ? kind : `${kind} inside hue-${item % 3}`;
}

function chip(token: Token, tile: number | undefined): HTMLElement {
  const { id, text, count, item } = token;
  const attributes = { class: classOf(token), title: `id ${id}`, "data-item": item ?? undefined, "data-tile": tile };
  return h("span", attributes, text.replaceAll("\n", "↵") || "∅", count > 1 && h("b", {}, ` ×${number(count)}`));
}

/** The whole prompt to scale, solid where features take the place of a token's embedding. */
function mask({ tokens }: Inspection): HTMLElement {
  const runs: { name: string; count: number }[] = [];
  for (const token of tokens) {
    const [name, last] = [classOf({ ...token, kind: token.kind === "embed" ? "embed" : "text" }), runs.at(-1)];
    if (last?.name === name) last.count += token.count;
    else runs.push({ name, count: token.count });
  }
  const parts = runs.map(({ name, count }) => {
    const part = h("span", { class: name });
    part.style.flexGrow = String(count);
    return part;
  });
  return h("div", { class: "mask", role: "img", "aria-label": "Which tokens take image features" }, ...parts);
}

/** Where a picture has one run of feature tokens for each tile, the runs are the tiles in order. */
function tileNumbers({ tokens, items }: Inspection): Map<Token, number> {
  return new Map(
    items.flatMap((item, index) => {
      const runs = tokens.filter((token) => token.item === index && token.kind === "embed");
      return runs.length === tileCount(item) ? runs.map((run, tile) => [run, tile] as const) : [];
    }),
  );
}

function highlight({ item, tile }: DOMStringMap): void {
  document.querySelector(".tile.lit")?.classList.remove("lit");
  if (tile) document.querySelector(`.tiled[data-item="${item}"] [data-tile="${tile}"]`)?.classList.add("lit");
}
