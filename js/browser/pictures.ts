/** Pictures in a browser, by its own decoders. */

import { type Decoded, HostFailure, type Pictures } from "../worker/host";
import { decodeWith, failAsDamaged } from "../worker/media/decoding";
import { AS_STORED, readBack } from "./readback";
import { frames, probeVideo } from "./video";

export const pictures: Pictures = {
  decode: (bytes, container) =>
    decodeWith(bytes, container, async (edited) => {
      const { format } = container;
      if (format === "TIFF") throw new HostFailure("unsupported", format);
      return read(new Blob([edited])).catch((error) => {
        throw format === "HEIC" && error instanceof DOMException ? new HostFailure("unsupported", format) : error;
      });
    }),

  probeVideo,
  frames,
};

/** The pixels of a caller's bitmap, which stays open. */
export async function fromBitmap(bitmap: ImageBitmap): Promise<Decoded> {
  // A bitmap does not say whether it is premultiplied. Its copy is not.
  return read(bitmap).catch(failAsDamaged);
}

async function read(source: Blob | ImageBitmap): Promise<Decoded> {
  const bitmap = await createImageBitmap(source, AS_STORED);
  return readBack(bitmap).finally(() => bitmap.close());
}
