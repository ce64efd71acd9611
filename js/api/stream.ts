/** A reply that is being written, for a reader who may be slower than the writer. */

import type { OnToken, Reply, ReplyStream, TokenEvent } from "./types";

export function replyStream<Parsed>(
  write: (signal: AbortSignal, onToken: OnToken) => Promise<Reply<Parsed>>,
  given?: AbortSignal,
): ReplyStream<Parsed> {
  const leaving = new AbortController();
  const signal = AbortSignal.any([leaving.signal, ...(given ? [given] : [])]);
  const [unread, readers]: [TokenEvent[], (() => void)[]] = [[], []];
  let ended = false;
  const wake = () => {
    for (const reader of readers.splice(0)) reader();
  };
  const reply = write(signal, (event) => {
    unread.push(event);
    wake();
  });
  const end = () => {
    ended = true;
    wake();
  };
  reply.then(end, end);

  async function* events(): AsyncGenerator<TokenEvent, void> {
    try {
      while (unread.length > 0 || !ended) {
        signal.throwIfAborted();
        if (unread.length > 0) yield unread.shift() as TokenEvent;
        else await new Promise<void>((resolve) => readers.push(resolve));
      }
      await reply;
    } finally {
      leaving.abort();
    }
  }

  return {
    reply,
    events,
    async *[Symbol.asyncIterator]() {
      for await (const { text } of events()) if (text) yield text;
    },
  };
}
