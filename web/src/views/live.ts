/** The live camera's dialog. */

import { byId, setText, showText } from "../dom";
import { counted, duration, rate } from "../format";
import { changed, onChange } from "../state/changes";
import type { Chat } from "../state/chat";
import { Live } from "../state/live";
import { Viewfinder } from "./viewfinder";

export function offerLiveCamera(chat: Chat): void {
  const [dialog, video] = [byId<HTMLDialogElement>("live"), byId<HTMLVideoElement>("live-view")];
  const [instruction, toggle] = [byId<HTMLInputElement>("live-instruction"), byId<HTMLButtonElement>("live-toggle")];
  const viewfinder = new Viewfinder(dialog, video);
  const live = new Live(() => viewfinder.nextFrame());

  byId("go-live").hidden = !navigator.mediaDevices;
  byId("go-live").addEventListener("click", async () => {
    [live.text, live.answers] = ["", 0];
    changed();
    await viewfinder.open(640);
    if (dialog.open && !viewfinder.problem) live.start(chat.backend);
    changed();
  });
  instruction.value = live.instruction;
  instruction.addEventListener("input", () => {
    live.instruction = instruction.value;
  });
  toggle.addEventListener("click", () => (live.running ? live.stop() : live.start(chat.backend)));
  byId("live-close").addEventListener("click", () => dialog.close());
  dialog.addEventListener("close", () => live.stop());

  onChange(() => {
    const { remote } = chat.backend;
    showText(byId("live-answer"), live.text);
    showText(byId("live-problem"), viewfinder.problem ?? live.failure);
    setText(byId("live-place"), remote ? `Frames go to ${remote.host}.` : "Frames stay on this device.");
    setText(byId("live-rate"), viewfinder.problem ? "" : describeRate(live, chat));
    setText(toggle, live.running ? "Pause" : "Start");
    toggle.disabled = viewfinder.problem !== undefined;
  });
}

function describeRate({ running, secondsPerAnswer: seconds, answers }: Live, { backend }: Chat): string {
  if (!running) return "Paused";
  if (backend.remote?.slow) return "Waiting for the server";
  if (seconds === undefined) return backend.runner.ready ? "Looking" : "Waiting for the model";
  const pace = seconds > 1 ? `One answer every ${duration(seconds)}` : `${rate(1 / seconds)} answers a second`;
  return `${pace} · ${counted(answers, "frame")} answered`;
}
