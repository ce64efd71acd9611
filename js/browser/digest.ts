import { sha256 } from "hash-wasm";
import type { Bytes } from "../worker/host";

/** SHA-256, in hex. */
export async function digest(data: Bytes): Promise<string> {
  if (!crypto.subtle || !(data.buffer instanceof ArrayBuffer)) return sha256(data); // a plain-http page has none
  const bytes = new Uint8Array(await crypto.subtle.digest("SHA-256", data));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
