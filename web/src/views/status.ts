/** Where the model runs and why, how its download is going, and the switch between device and server. */

import { explain } from "../advice";
import { button, byId, h, setText } from "../dom";
import { deviceName, megabytes, sentence } from "../format";
import { onChange } from "../state/changes";
import type { Chat } from "../state/chat";
import type { Place, Runner } from "../state/runner";

export function showStatus(chat: Chat): void {
  byId("place").hidden = !chat.server;
  byId("place").addEventListener("change", ({ target }) => chat.moveTo((target as HTMLInputElement).value as Place));
  byId("about").addEventListener("beforetoggle", () => showFacts(chat.runner));
  const showFailure = failureView(chat);
  onChange(() => {
    const { runner } = chat;
    const [state, text] = summary(chat);
    byId("status").dataset.state = state;
    setText(byId("status-text"), text);
    setText(byId("promise"), promise(chat));
    showDownload(runner);
    showFailure();
  });
}

function summary({ runner, measuring }: Chat): [state: string, text: string] {
  if (runner.failure) return ["failed", runner.server ? "No answer from the server" : "Not loaded"];
  if (runner.server) return ["ready", `Using ${new URL(runner.server).host}`];
  if (!runner.model) return runner.loading ? ["loading", "Loading"] : ["idle", "Loads when you ask"];
  return measuring ? ["loading", "Timing this device"] : ["ready", `Ready on ${deviceName(runner.model.device)}`];
}

function promise({ title, runner: { server } }: Chat): string {
  return server
    ? `Your pictures and messages go to the server at ${new URL(server).host}.`
    : `${title} runs in this tab, so your pictures stay on your device.`;
}

function showDownload({ loading, downloads, server }: Runner): void {
  const files = [...downloads.values()];
  const [done, total] = [files.reduce((sum, f) => sum + f.done, 0), files.reduce((sum, f) => sum + f.total, 0)];
  const sized = files.every((file) => file.total > 0);
  const downloading = files.some((file) => file.done !== file.total);
  const bar = byId<HTMLProgressElement>("loading-bar");
  byId("loading").hidden = !loading || Boolean(server);
  setText(byId("loading-text"), downloading ? "Downloading the model" : "Starting the model");
  setText(byId("loading-amount"), downloading ? megabytes(done) + (sized ? ` of ${megabytes(total)}` : "") : "");
  if (downloading && sized) bar.value = done / total;
  else bar.removeAttribute("value");
}

function failureView(chat: Chat): () => void {
  const text = h("p");
  const again = button({}, () => chat.prepare().catch(() => {}), "Try again");
  const toServer = button({}, () => document.querySelector<HTMLElement>("[value=server]")?.click(), "Use the server");
  byId("failure").append(text, again, toServer);
  return () => {
    const { failure } = chat.runner;
    const error = chat.mishap ?? failure;
    // An answer shows its own failure, and has its own way to try again.
    byId("failure").hidden = !error || error === chat.turns.at(-1)?.answer.error;
    again.hidden = !failure;
    toServer.hidden = !failure || !chat.server || chat.runner === chat.server;
    setText(text, error ? explain(error) : "");
  };
}

function showFacts({ name, server, model, pace }: Runner): void {
  const here = server ? undefined : model;
  const notes = here?.deviceNotes.map((note) => /^(\w+): (.*)$/s.exec(note) ?? [note, "a better device", note]) ?? [];
  const facts = [
    ["Model", server ? undefined : name],
    ["Runs on", server ?? (here ? `This device, with ${deviceName(here.device)}` : "This device, once it has loaded")],
    ...notes.map(([, device = "", why = ""]) => [`Why not ${deviceName(device)}`, sentence(why)]),
    ["Weights", here && [...new Set(Object.values(here.dtypes))].join(", ")],
    [
      "Threads",
      here?.device === "wasm" && !crossOriginIsolated && "One, because this site is not cross-origin isolated.",
    ],
    ["Encoding", pace && `${(1 / pace).toFixed(0)} image tokens a second`],
  ];
  byId("facts").replaceChildren(
    ...facts.flatMap(([term, fact]) => (fact ? [h("dt", {}, String(term)), h("dd", {}, String(fact))] : [])),
  );
}
