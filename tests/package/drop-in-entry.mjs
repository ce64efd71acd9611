/** What the drivers see as `inlaid` in the tests of the drop-in. */

export * as stock from "@huggingface/transformers";
export * as exact from "inlaid/transformers";
export * from "./drop-in.mjs";
