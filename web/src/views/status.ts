/** Where the model runs and why, how its download is going, and the switch between device and server. */

import { byId, h, setText } from "../dom";
import { counted, deviceName, duration, megabytes, sentence } from "../format";
import type { Backend } from "../state/backend";
import { onChange } from "../state/changes";
import type { Chat } from "../state/chat";
import type { Place } from "../state/runner";

export function showStatus(chat: Chat): void {
  byId("place").addEventListener("change", ({ target }) => chat.moveTo((target as HTMLInputElement).value as Place));
  byId("about").addEventListener("beforetoggle", () => showFacts(chat.backend));
  onChange(() => {
    const { backend } = chat;
    const [state, text] = summary(backend);
    byId("status").dataset.state = state;
    setText(byId("status-text"), text);
    setText(byId("promise"), promise(backend));
    byId("place").hidden = !backend.server;
    for (const input of byId("place").querySelectorAll("input")) input.checked = input.value === backend.runner.place;
    showDownload(backend);
  });
}

function summary({ remote, device, measuring }: Backend): [state: string, text: string] {
  if (remote?.failure) return ["failed", "The server is not available"];
  if (remote?.slow) return ["loading", "Waiting for the server"];
  if (remote) return remote.ready ? ["ready", `Using ${remote.host}`] : ["loading", "Connecting"];
  if (device.failure) return ["failed", "Not loaded"];
  if (!device.model) return device.loading ? ["loading", "Loading"] : ["idle", "Loads when you ask"];
  return measuring ? ["loading", "Timing this device"] : ["ready", `Ready on ${deviceName(device.model.device)}`];
}

function promise({ entry, remote }: Backend): string {
  return remote
    ? `Your pictures and messages go to the server at ${remote.host}.`
    : `${entry.title} runs in this tab, so your pictures stay on your device.`;
}

function showDownload({ device: { loading, downloads }, remote }: Backend): void {
  const files = [...downloads.values()];
  const [done, total] = [files.reduce((sum, f) => sum + f.done, 0), files.reduce((sum, f) => sum + f.total, 0)];
  const sized = files.every((file) => file.total > 0);
  const downloading = files.some((file) => file.done !== file.total);
  const bar = byId<HTMLProgressElement>("loading-bar");
  byId("loading").hidden = !loading || Boolean(remote);
  setText(byId("loading-text"), downloading ? "Downloading the model" : "Starting the model");
  setText(byId("loading-amount"), downloading ? megabytes(done) + (sized ? ` of ${megabytes(total)}` : "") : "");
  if (downloading && sized) bar.value = done / total;
  else bar.removeAttribute("value");
}

function describePace(seconds: number): string {
  return seconds > 1
    ? `${duration(seconds)} for each image token`
    : `${counted(Math.round(1 / seconds), "image token")} a second`;
}

function showFacts({ entry, remote, device, runner: { pace } }: Backend): void {
  const here = remote ? undefined : device.model;
  const notes = here?.deviceNotes.map((note) => /^(\w+): (.*)$/s.exec(note) ?? [note, "a better device", note]) ?? [];
  const facts = [
    ["Model", remote ? undefined : entry.model],
    [
      "Runs on",
      remote?.url ?? (here ? `This device, with ${deviceName(here.device)}` : "This device, once it has loaded"),
    ],
    ...notes.map(([, better = "", why = ""]) => [`Why not ${deviceName(better)}`, sentence(why)]),
    ["Weights", here && [...new Set(Object.values(here.dtypes))].join(", ")],
    [
      "Threads",
      here?.device === "wasm" && !crossOriginIsolated && "One, because this site is not cross-origin isolated.",
    ],
    ["Encoding", pace && describePace(pace)],
    [
      "Detail",
      remote?.maxImageTokens && `The server gives a picture at most ${counted(remote.maxImageTokens, "token")}.`,
    ],
  ];
  byId("facts").replaceChildren(
    ...facts.flatMap(([term, fact]) => (fact ? [h("dt", {}, String(term)), h("dd", {}, String(fact))] : [])),
  );
}
