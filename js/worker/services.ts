/** Every service of `inlaid/core/host/`, for one call. */

import type { Assets } from "../api/protocol";
import { Held } from "./bridge/wire";
import type { PixelWorkers } from "./graphs/pixel-workers";
import { graphServices } from "./graphs/services";
import type { Watch } from "./loading/folder";
import { loadingServices } from "./loading/services";
import { type Caller, mediaServices } from "./media/services";
import type { Stored, System } from "./system";
import { type Tiktoken, Tokenizer } from "./tokenizer/tokenizer";

export function services(system: System, assets: Assets, pixelWorkers: PixelWorkers, caller: Caller, watch: Watch) {
  return {
    ...graphServices(system, assets, pixelWorkers),
    ...mediaServices(system, caller, watch.signal),
    ...loadingServices(system, watch),

    async open_tokenizer(file: Stored | null, overrides: Record<string, unknown>, tiktoken: Tiktoken | null) {
      const tokenizer = new Tokenizer(
        new Uint8Array(await (file?.blob ?? new Blob(["{}"])).arrayBuffer()),
        overrides,
        tiktoken,
      );
      const { size, added, prefix, suffix } = tokenizer;
      return { ref: new Held(tokenizer), size, added, prefix, suffix };
    },

    reserve: (tokenizer: Tokenizer, ids: number[]) => tokenizer.reserve(ids),
    async encode(tokenizer: Tokenizer, texts: string[], opening: boolean) {
      const pause = () => system.pause().then(() => watch.signal.throwIfAborted());
      return (await tokenizer.encode(texts, opening, pause)).map((ids) => new Int32Array(ids));
    },
    decode_ids: (tokenizer: Tokenizer, ids: number[]) => tokenizer.decode(ids),
    token_names: (tokenizer: Tokenizer, ids: number[] | null) => tokenizer.tokenNames(ids),
    token_ids: (tokenizer: Tokenizer, tokens: string[]) => tokenizer.tokenIds(tokens),
  };
}
