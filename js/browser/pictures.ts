/** Pictures in a browser, by its own decoders. */
import { Container } from "../worker/containers";
import { decodeWith } from "../worker/decoding";
import { header } from "../worker/header";
import { type Bytes, type Decoded, HostFailure, type Pictures } from "../worker/host";
import { AS_STORED, readBack } from "./readback";
import { frames, probeVideo } from "./video";

export const pictures: Pictures = {
  probe: async (bytes) => header(open(bytes)),
  async decode(bytes) {
    const file = open(bytes);
    return decodeWith(file, async () => {
      // Browsers apply EXIF in some containers only, so they see none. They all turn an AVIF by its own properties.
      const picture = await read(new Blob([file.stripped()])).catch((error) => {
        throw file.format === "HEIC" && error instanceof DOMException ? file.unsupported() : error;
      });
      return file.exif ? { ...picture, orientation: file.orientation } : picture;
    });
  },
  probeVideo,
  frames,
};

/** The pixels of a caller's bitmap, which stays open. */
export async function fromBitmap(bitmap: ImageBitmap): Promise<Decoded> {
  // A bitmap does not say whether it is premultiplied. Its copy is not.
  return read(bitmap).catch((error) => {
    throw error instanceof HostFailure ? error : new HostFailure("damaged", error.message);
  });
}

function open(bytes: Bytes): Container {
  const file = new Container(bytes);
  if (file.format === "TIFF") throw file.unsupported();
  return file;
}

async function read(source: Blob | ImageBitmap): Promise<Decoded> {
  const bitmap = await createImageBitmap(source, AS_STORED);
  return readBack(bitmap).finally(() => bitmap.close());
}
