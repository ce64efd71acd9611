/** A picture's upright size, read with no decoder loaded. */
import { PNG } from "image-size/types/png";
import { WEBP } from "image-size/types/webp";
import { boxes, type Container } from "./containers";
import type { Header } from "./host";

export function header(file: Container): Header {
  try {
    const size = storedSize(file);
    if (!size || size.width < 1 || size.height < 1) throw new Error("it has no pixels");
    return upright({ ...size, orientation: file.orientation });
  } catch (error) {
    throw file.failure(error);
  }
}

export function upright({ width, height, orientation }: Header & { orientation: number }): Header {
  return orientation > 4 ? { width: height, height: width } : { width, height };
}

function storedSize(file: Container): Header | undefined {
  if (file.format === "AVIF" || file.format === "HEIC") return heifSize(file);
  const library = file.format === "PNG" ? PNG : file.format === "WEBP" ? WEBP : undefined;
  if (!library) return file.size;
  return file.data.length >= 30 && library.validate(file.data) ? library.calculate(file.data) : undefined;
}

/**
 * The size of the primary item, cropped and turned, as decoders deliver it.
 * Header libraries give the first or the largest size in the file, which may be a tile's, and miss the rotation.
 */
function heifSize(file: Container): Header | undefined {
  type Span = { start: number; end: number };
  const child = ({ start, end }: Span, kind: string, skip = 0) => {
    for (const box of boxes(file, start + skip, end)) if (box.kind === kind) return box;
    throw new Error(`it has no ${kind} box`);
  };
  const meta = child({ start: 0, end: file.data.length }, "meta");
  const idBytes = (box: Span) => (file.uint(box.start, 1) ? 4 : 2);
  const pitm = child(meta, "pitm", 4);
  const primary = file.uint(pitm.start + 4, idBytes(pitm));
  const iprp = child(meta, "iprp", 4);
  const [ipco, ipma] = [child(iprp, "ipco"), child(iprp, "ipma")];
  const properties = [...boxes(file, ipco.start, ipco.end)];
  const indexBytes = 1 + (file.uint(ipma.start, 4) & 1);

  let size: Header | undefined;
  for (let at = ipma.start + 8; at < ipma.end; ) {
    const item = file.uint(at, idBytes(ipma));
    at += idBytes(ipma) + 1;
    for (let count = file.uint(at - 1, 1); count > 0; count--, at += indexBytes) {
      const property = properties[(file.uint(at, indexBytes) % 2 ** (8 * indexBytes - 1)) - 1];
      if (item !== primary || !property) continue;
      const word = (index: number) => file.uint(property.start + 4 * index, 4);
      if (property.kind === "ispe") size ??= { width: word(1), height: word(2) };
      if (property.kind === "clap")
        size = { width: Math.round(word(0) / word(1)), height: Math.round(word(2) / word(3)) };
      if (property.kind === "irot" && size && file.uint(property.start, 1) & 1)
        size = upright({ ...size, orientation: 6 });
    }
  }
  return size;
}
