/**
 * Keeps the chat in this browser's IndexedDB: its words under one key, and each file under its picture's id.
 * Each write is one transaction, so with several tabs open, the stored chat is the whole of the one that changed last.
 */

import { createStore, entries, promisifyRequest } from "idb-keyval";
import { onChange } from "./changes";
import type { Chat, Saved } from "./chat";
import { Picture } from "./picture";

const WORDS = "chat";
/** An answer changes with every token. */
const PAUSE_WHILE_ANSWERING_MS = 500;

const store = createStore(`inlaid chat 1 ${new URL(".", document.baseURI).pathname}`, "chat");

/** Never rejects: a browser may forbid storage. */
export async function readSaved(): Promise<Saved | undefined> {
  try {
    const stored = new Map(await entries<string, string | File>(store));
    const pictures = new Map<string, Picture>();
    for (const [id, file] of stored) if (file instanceof File) pictures.set(id, new Picture(file, false, id));
    const revive = (key: string, value: string[]) => (key === "pictures" ? value.map((id) => pictures.get(id)) : value);
    return stored.has(WORDS) ? JSON.parse(stored.get(WORDS) as string, revive) : undefined;
  } catch {
    return undefined;
  }
}

export function keepSaved(chat: Chat): void {
  let [written] = serialize(chat.saved);
  let [writing, warned] = [false, false];
  const catchUp = async () => {
    if (writing) return;
    const [words, pictures] = serialize(chat.saved);
    if (words === written) return;
    [written, writing] = [words, true];
    try {
      await write(words, pictures);
    } catch {
      if (!warned) chat.report("This browser has not stored the chat, so a reload would lose the latest of it.");
      warned = true;
    }
    if (chat.busy) await new Promise((resolve) => setTimeout(resolve, PAUSE_WHILE_ANSWERING_MS));
    writing = false;
    catchUp();
  };
  onChange(catchUp);
}

function serialize(saved: Saved): [words: string, pictures: Picture[]] {
  const pictures = new Set<Picture>();
  const words = JSON.stringify(saved, (_, value) =>
    value instanceof Picture && pictures.add(value) ? value.id : value,
  );
  return [words, [...pictures]];
}

async function write(words: string, pictures: Picture[]): Promise<void> {
  await Promise.all(pictures.map(({ copied }) => copied));
  await store("readwrite", async (table) => {
    const unused = new Set(await promisifyRequest(table.getAllKeys()));
    for (const { id, file } of pictures) if (!unused.delete(id)) table.put(file, id);
    for (const key of unused) table.delete(key);
    table.put(words, WORDS);
    return promisifyRequest(table.transaction);
  });
}
