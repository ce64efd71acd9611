/**
 * What a video's bitstream says of itself. mediabunny's API gives only the colour matrices that WebCodecs has names
 * for, so its parsers are bundled from the version in the lock file.
 */
import type { EncodedPacket, InputVideoTrack, Rational } from "mediabunny";
import {
  deserializeAvcDecoderConfigurationRecord,
  deserializeHevcDecoderConfigurationRecord,
  extractAv1CodecInfoFromPacket,
  extractVp9CodecInfoFromPacket,
  parseAvcSps,
  parseHevcSps,
} from "../../../node_modules/mediabunny/dist/modules/src/codec-data.js";
import { bytesOf } from "../../api/tensor";
import type { Colour } from "../host";

/** The code points of ITU-T H.273 for WebCodecs' names. */
const UNSPECIFIED = 2;
const PRIMARIES: Record<string, number> = { bt709: 1, bt470bg: 5, smpte170m: 6, bt2020: 9, smpte432: 12 };
const TRANSFERS: Record<string, number> = { pq: 16, hlg: 18 };
const MATRICES: Record<string, number> = { rgb: 0, bt709: 1, bt470bg: 5, smpte170m: 6, "bt2020-ncl": 9 };
const HEVC_SPS = 33;

interface Stated {
  colourPrimaries?: number;
  transferCharacteristics?: number;
  matrixCoefficients?: number;
  pixelAspectRatio?: Rational;
  /** Whether frames may be stored in another order than they are shown in. */
  reorders?: boolean;
}

/** As in FFmpeg, the bitstream's word comes before the container's. */
export async function readBitstream(track: InputVideoTrack, first: EncodedPacket | null) {
  const [stated, named] = [await parse(track, first), await track.getColorSpace()];
  const either = (own = UNSPECIFIED, container = UNSPECIFIED) => (own === UNSPECIFIED ? container : own);
  const colour: Colour = {
    primaries: either(stated?.colourPrimaries, PRIMARIES[named.primaries ?? ""]),
    transfer: either(stated?.transferCharacteristics, TRANSFERS[named.transfer ?? ""]),
    matrix: either(stated?.matrixCoefficients, MATRICES[named.matrix ?? ""]),
    full_range: !!named.fullRange,
  };
  return { colour, aspect: stated?.pixelAspectRatio, reorders: !!stated?.reorders };
}

async function parse(track: InputVideoTrack, first: EncodedPacket | null): Promise<Stated | null | undefined> {
  const [codec, description] = [await track.getCodec(), (await track.getDecoderConfig())?.description];
  const record = ArrayBuffer.isView(description) ? bytesOf(description) : undefined;
  if (codec === "avc" && record) {
    const [unit] = deserializeAvcDecoderConfigurationRecord(record)?.sequenceParameterSets ?? [];
    const sps = unit && parseAvcSps(unit);
    return sps && { ...sps, reorders: sps.numReorderFrames > 0 };
  }
  if (codec === "hevc" && record) {
    const { arrays = [] } = deserializeHevcDecoderConfigurationRecord(record) ?? {};
    const [unit] = arrays.find(({ nalUnitType }) => nalUnitType === HEVC_SPS)?.nalUnits ?? [];
    const sps = unit && parseHevcSps(unit);
    return sps && { ...sps, reorders: sps.maxDecFrameBuffering > 1 };
  }
  if (codec === "av1" && first) return extractAv1CodecInfoFromPacket(first.data);
  // VP9 states only its matrix.
  if (codec === "vp9" && first)
    return { matrixCoefficients: extractVp9CodecInfoFromPacket(first.data)?.matrixCoefficients };
  return undefined;
}
