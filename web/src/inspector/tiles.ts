/** Draws where each tile comes from, in the source picture's own coordinates. */

import type { InspectedItem, InspectedSheet } from "inlaid";
import { svg } from "../dom";
import { counted } from "../format";

/** A finer grid is one of patches, and numbers would hide the picture. */
const MOST_NUMBERED = 64;

export function itemName(modality: string, index: number): string {
  return `${modality === "video" ? "Video" : "Picture"} ${index + 1}`;
}

export function tileCount({ sheets }: InspectedItem): number {
  return sheets.reduce((sum, { rows, columns }) => sum + rows * columns, 0);
}

export function describeCut(item: InspectedItem): string {
  return counted(tileCount(item), tileCount(item) <= MOST_NUMBERED ? "tile" : "cell");
}

export function tilesOver(item: InspectedItem, preview: string | undefined): SVGElement {
  const { width, height, sheets } = item;
  // Padding reaches outside the picture.
  const boxes = [[0, 0, width, height] as const, ...sheets.map(({ box }) => box)];
  const [left, top] = [Math.min(...boxes.map(([x]) => x)), Math.min(...boxes.map(([, y]) => y))];
  const across = Math.max(...boxes.map(([x, , w]) => x + w)) - left;
  const down = Math.max(...boxes.map(([, y, , h]) => y + h)) - top;
  const numbered = tileCount(item) <= MOST_NUMBERED;

  let first = 0;
  const grids = sheets.map((sheet) => {
    const whole = sheet.rows * sheet.columns === 1 && sheet.box[2] > width - 1 && sheet.box[3] > height - 1;
    const grid = numbered ? cells(sheet, first, whole ? 0 : Math.max(across, down * 1.2) / 36) : lines(sheet);
    first += sheet.rows * sheet.columns;
    return grid;
  });
  const image = { href: preview, width, height, preserveAspectRatio: "none" };
  const label = `The picture, as ${describeCut(item)}`;
  return svg(
    "svg",
    { viewBox: `${left} ${top} ${across} ${down}`, role: "img", "aria-label": label },
    svg("rect", { class: "padding", x: left, y: top, width: across, height: down }),
    svg(
      "clipPath",
      { id: "seen" },
      ...sheets.map(({ box: [x, y, width, height] }) => svg("rect", { x, y, width, height })),
    ),
    // What a crop leaves out is faded.
    preview && svg("image", { ...image, opacity: 0.25 }),
    preview && svg("image", { ...image, "clip-path": "url(#seen)" }),
    ...grids,
  );
}

/** With a `size` of 0 there are no numbers: an overview lies over all the other tiles. */
function cells(
  { box: [left, top, across, down], rows, columns }: InspectedSheet,
  first: number,
  size: number,
): SVGElement {
  const [width, height] = [across / columns, down / rows];
  const tiles = Array.from({ length: rows * columns }, (_, index) => {
    const [x, y] = [left + (index % columns) * width, top + Math.floor(index / columns) * height];
    return svg(
      "g",
      { class: size ? "tile" : "tile overview", "data-tile": first + index },
      svg("rect", { x, y, width, height }),
      size > 0 && svg("text", { x: x + size * 0.6, y: y + size * 1.4, "font-size": size }, String(first + index + 1)),
    );
  });
  return svg("g", {}, ...tiles);
}

function lines({ box: [left, top, across, down], rows, columns }: InspectedSheet): SVGElement {
  const horizontal = Array.from({ length: rows + 1 }, (_, row) => `M${left} ${top + (row * down) / rows}h${across}`);
  const vertical = Array.from({ length: columns + 1 }, (_, n) => `M${left + (n * across) / columns} ${top}v${down}`);
  return svg("path", { class: "grid", d: [...horizontal, ...vertical].join("") });
}
