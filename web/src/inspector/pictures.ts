/** A picture with its tiles drawn over it, and the pixels that came out of resizing. */

import type { InspectedItem, InspectedSheet, Inspection } from "inlaid";
import { button, byId, h } from "../dom";
import { counted } from "../format";
import { bitmaps } from "../painter";
import type { Picture } from "../state/picture";
import { describeCut, tilesOver } from "./tiles";

/** Starts on the latest picture. The others are painted when they are chosen. */
export async function picturesView({ items }: Inspection, pictures: Picture[]): Promise<HTMLElement> {
  const stage = h("div");
  const painted: Promise<HTMLElement>[] = [];
  const choose = async (index: number) => {
    for (const [other, choice] of choices.entries()) choice.ariaPressed = String(other === index);
    painted[index] ??= itemView(items[index] as InspectedItem, pictures[index], index);
    const view = await painted[index];
    if (choices[index]?.ariaPressed === "true") stage.replaceChildren(view);
  };
  const choices = items.map((_, index) =>
    button({ class: `hue-${index % 3}` }, () => choose(index), `Picture ${index + 1}`),
  );
  if (items.length > 0) await choose(items.length - 1);
  return h("div", {}, items.length > 1 && h("div", { class: "choices" }, ...choices), stage);
}

async function itemView(item: InspectedItem, picture: Picture | undefined, index: number): Promise<HTMLElement> {
  const [sheets] = await Promise.all([Promise.all(item.sheets.map(sheetView)), picture?.previewed]);
  const caption = h(
    "figcaption",
    {},
    h("span", { class: "name" }, picture?.file.name),
    h(
      "span",
      { class: "fine" },
      `${item.width}×${item.height} → ${describeCut(item)}, ${counted(item.tokens, "token")}`,
    ),
  );
  return h(
    "div",
    {},
    h("figure", { class: "tiled", "data-item": index }, tilesOver(item, picture?.preview), caption),
    h("h3", {}, "After resizing", h("span", {}, item.cached ? "from the cache" : "the exact pixels")),
    h("ul", { class: "sheets", "aria-label": "Resized pixels" }, ...sheets),
  );
}

async function sheetView({ pixels, width, height, rows, columns }: InspectedSheet): Promise<HTMLElement | undefined> {
  const painted = pixels && (await bitmaps(pixels));
  if (!painted) return undefined;
  const [whole, thumbnail] = painted;
  const canvas = h("canvas", { width: thumbnail.width, height: thumbnail.height });
  canvas.getContext("bitmaprenderer")?.transferFromImageBitmap(thumbnail);
  const size = `${width}×${height}`;
  const open = button({ "aria-label": `See ${size} at actual size` }, () => showCloseup(whole), canvas);
  return h("li", {}, open, h("span", { class: "fine" }, rows * columns > 1 ? `${size}, cut ${columns}×${rows}` : size));
}

function showCloseup(source: ImageBitmap): void {
  const canvas = byId<HTMLCanvasElement>("closeup-pixels");
  [canvas.width, canvas.height] = [source.width, source.height];
  canvas.getContext("2d")?.drawImage(source, 0, 0);
  byId<HTMLDialogElement>("closeup").showModal();
}
