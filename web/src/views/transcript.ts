/** The conversation so far. */

import { button, byId, h, list, setText, type View } from "../dom";
import { counted, deviceName, duration, number, rate } from "../format";
import type { Backend } from "../state/backend";
import { onChange } from "../state/changes";
import type { Chat } from "../state/chat";
import { type Answer, isRunning, type Turn, textOf, tokensPerSecond } from "../state/turn";
import { focusQuestion } from "./composer";
import { answerText } from "./probabilities";
import { thumbnail } from "./thumbnail";

export function showTranscript(chat: Chat): void {
  const showTurns = list(byId("transcript"), (turn: Turn) => turnView(chat, turn));
  const follow = followEnd(byId("scroller"), byId("transcript"));
  let count = 0;
  onChange(() => {
    byId("welcome").hidden = chat.turns.length > 0;
    showTurns(chat.turns);
    if (chat.turns.length > count) follow();
    count = chat.turns.length;
  });
}

/** Keeps the end in view as it grows, until the reader scrolls up. The returned function follows it again. */
function followEnd(scroller: HTMLElement, content: HTMLElement): () => void {
  let [following, lastTop] = [true, 0];
  scroller.addEventListener("scroll", () => {
    const { scrollTop, scrollHeight, clientHeight } = scroller;
    following = scrollHeight - scrollTop - clientHeight < 24 || (following && scrollTop >= lastTop);
    lastTop = scrollTop;
  });
  const observer = new ResizeObserver(() => {
    if (following && content.firstChild) scroller.scrollTop = scroller.scrollHeight;
  });
  for (const element of [scroller, content]) observer.observe(element);
  return () => {
    following = true;
  };
}

function turnView(chat: Chat, turn: Turn): View {
  const pictures = turn.pictures.map(thumbnail);
  const [text, note] = [answerText(), h("p", { class: "note" })];
  const figures = h("ul", { class: "figures", "aria-label": "Measurements" });
  const action = (label: string, act: () => void) =>
    button(
      { class: "quiet" },
      () => {
        act();
        focusQuestion();
      },
      label,
    );
  const [retry, newChat] = [action("Retry", () => chat.retry()), action("New chat", () => chat.clear())];
  const edits = [action("Edit", () => chat.edit(turn)), action("Remove", () => chat.remove(turn))];
  const actions = h("div", { class: "actions" }, retry, ...edits, newChat);
  const reply = h("article", { class: "answer", "aria-label": "Answer" }, text.element, note, figures, actions);
  const question = h(
    "article",
    { class: "question", "aria-label": "Question" },
    pictures.length > 0 && h("div", { class: "pictures" }, ...pictures.map(({ element }) => element)),
    h("p", { class: "text" }, turn.text),
  );
  const element = h("div", { class: "turn" }, question, reply);
  let measured: Answer | undefined;
  return {
    element,
    update() {
      const { answer, earlier } = turn;
      for (const picture of pictures) picture.update();
      text.show(answer.state === "waiting" && earlier ? earlier : answer);
      setText(note, remark(chat, turn));
      element.classList.toggle("replaced", !chat.history.includes(turn));
      retry.hidden = newChat.hidden = turn !== chat.turns.at(-1);
      actions.inert = chat.busy || chat.editing !== undefined;
      if (reply.dataset.state === answer.state && measured === answer) return;
      [reply.dataset.state, measured] = [answer.state, answer];
      reply.ariaBusy = String(isRunning(answer));
      note.role = answer.state === "failed" ? "alert" : null;
      note.classList.toggle("problem", answer.state === "failed");
      figures.replaceChildren(
        ...measurements(answer).map(([value, unit]) => h("li", {}, h("b", {}, value), ` ${unit}`)),
      );
    },
  };
}

function remark({ backend }: Chat, turn: Turn): string {
  const { state, reply, failure } = turn.answer;
  if (state === "waiting") return activity(backend, turn);
  if (state === "failed") return `The answer broke off. ${failure}`;
  if (state === "stopped") return "Stopped.";
  return [
    reply && !textOf(turn.answer).trim() && "The model gave an empty answer. Retry, or ask in other words.",
    reply?.finishReason === "length" && "The answer reached its length limit.",
    reply?.dropped.length &&
      `The chat is long, so the model saw it without its first ${counted(reply.dropped.length, "message")}.`,
  ]
    .filter(Boolean)
    .join(" ");
}

function activity({ remote, device, measuring, encoding }: Backend, { pictures, answer }: Turn): string {
  if (remote) return "Asking the server";
  if (!device.ready || measuring) return "Waiting for the model";
  const job = pictures.map((picture) => encoding.jobs.get(picture)).find((job) => job && job.state !== "ready");
  const progress = answer.progress ?? job?.progress;
  if (progress?.stage === "encode" && progress.total > 1) {
    return `Looking at tile ${Math.min(progress.done + 1, progress.total)} of ${progress.total}`;
  }
  return progress?.stage === "prefill" || !(progress || job) ? "Reading the prompt" : "Looking at the picture";
}

function measurements({ reply, firstToken }: Answer): [value: string, unit: string][] {
  const found: [string, string][] = firstToken === undefined ? [] : [[duration(firstToken), "to first token"]];
  if (!reply) return found;
  const speed = tokensPerSecond(reply);
  if (speed) found.push([rate(speed), "tokens/s"]);
  if (reply.cachedTokens) found.push([number(reply.cachedTokens), `of ${number(reply.promptTokens)} tokens cached`]);
  found.push([deviceName(reply.device), reply.ranOn === "server" ? "on the server" : "on this device"]);
  return found;
}
