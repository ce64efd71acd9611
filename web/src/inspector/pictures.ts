/** A picture with its tiles drawn over it, and the pixels that came out of resizing. */

import type { InspectedItem, InspectedSheet, Inspection } from "inlaid";
import { button, byId, h } from "../dom";
import { counted } from "../format";
import { bitmaps } from "../painter";
import type { Picture } from "../state/picture";
import { describeCut, itemName, tilesOver } from "./tiles";

/** The picture that the visitor chose to look at. It holds until the prompt has a newer one. */
let chosen: { picture: Picture | undefined; latest: Picture | undefined } | undefined;

/** Starts on the chosen picture, or else the latest. The others are painted when they are chosen. */
export async function picturesView({ items }: Inspection, pictures: Picture[]): Promise<HTMLElement> {
  const latest = pictures.at(-1);
  const stage = h("div");
  const painted: Promise<HTMLElement>[] = [];
  const choose = async (index: number) => {
    chosen = { picture: pictures[index], latest };
    for (const [other, choice] of choices.entries()) choice.ariaPressed = String(other === index);
    painted[index] ??= itemView(items[index] as InspectedItem, pictures[index], index);
    const view = await painted[index];
    if (choices[index]?.ariaPressed === "true") stage.replaceChildren(view);
  };
  const choices = items.map(({ modality }, index) =>
    button({ class: `hue-${index % 3}` }, () => choose(index), itemName(modality, index)),
  );
  const kept = pictures.findIndex((picture) => chosen?.latest === latest && chosen?.picture === picture);
  if (items.length > 0) await choose(kept < 0 ? items.length - 1 : kept);
  return h("div", {}, items.length > 1 && h("div", { class: "choices" }, ...choices), stage);
}

async function itemView(item: InspectedItem, picture: Picture | undefined, index: number): Promise<HTMLElement> {
  const video = item.modality === "video";
  const [sheets] = await Promise.all([
    Promise.all(item.sheets.map((sheet) => sheetView(sheet, video))),
    picture?.previewed,
  ]);
  const cut = video ? "" : `${describeCut(item)}, `;
  const caption = h(
    "figcaption",
    {},
    h("span", { class: "name" }, picture?.file.name),
    h("span", { class: "fine" }, `${item.width}×${item.height} → ${cut}${counted(item.tokens, "token")}`),
  );
  const { length: shown } = sheets.filter(Boolean);
  const origin = item.cached ? "from the cache" : "the exact pixels";
  const remark = shown < sheets.length ? `the first ${shown} of ${sheets.length}` : origin;
  return h(
    "div",
    {},
    h("figure", { class: "tiled", "data-item": index }, !video && tilesOver(item, picture?.preview), caption),
    h("h3", {}, video ? "Sampled frames" : "After resizing", h("span", {}, remark)),
    h("ul", { class: "sheets", "aria-label": video ? "Sampled frames" : "Resized pixels" }, ...sheets),
  );
}

async function sheetView(sheet: InspectedSheet, ofVideo: boolean): Promise<HTMLElement | undefined> {
  const { pixels, frame, width, height, rows, columns } = sheet;
  const painted = pixels && (await bitmaps(pixels));
  if (!painted) return undefined;
  const [whole, thumbnail] = painted;
  const canvas = h("canvas", { width: thumbnail.width, height: thumbnail.height });
  canvas.getContext("bitmaprenderer")?.transferFromImageBitmap(thumbnail);
  const name = ofVideo ? `frame ${frame}` : `${width}×${height}`;
  const open = button({ "aria-label": `See ${name} at actual size` }, () => showCloseup(whole), canvas);
  return h(
    "li",
    {},
    open,
    h("span", { class: "fine" }, rows * columns > 1 && !ofVideo ? `${name}, cut ${columns}×${rows}` : name),
  );
}

function showCloseup(source: ImageBitmap): void {
  const canvas = byId<HTMLCanvasElement>("closeup-pixels");
  [canvas.width, canvas.height] = [source.width, source.height];
  canvas.getContext("2d")?.drawImage(source, 0, 0);
  byId<HTMLDialogElement>("closeup").showModal();
}
