/** The message being written, and its pictures. */

import { button, byId, h, list, setText, type View } from "../dom";
import { counted } from "../format";
import { onChange } from "../state/changes";
import type { Chat } from "../state/chat";
import type { Picture } from "../state/picture";
import { thumbnail } from "./thumbnail";

export function showComposer(chat: Chat): void {
  const question = byId<HTMLTextAreaElement>("question");
  const [send, stop] = [byId<HTMLButtonElement>("send"), byId("stop")];
  const showAttached = list(byId("attached"), (picture: Picture) => attachment(chat, picture));

  chat.type(question.value); // what was typed before the script ran
  question.addEventListener("input", () => chat.type(question.value));
  question.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    chat.send();
  });
  byId("composer").addEventListener("submit", (event) => {
    event.preventDefault();
    chat.send();
  });
  // Stop takes the place of Send, so the second half of a double click would land on it.
  stop.addEventListener("click", ({ detail: clicks }) => clicks < 2 && chat.stop());
  addEventListener("keydown", ({ key }) => {
    if (key === "Escape" && !document.querySelector("dialog[open], :popover-open")) chat.stop();
  });

  onChange(() => {
    const losesFocus = document.activeElement === (chat.busy ? send : stop);
    if (question.value !== chat.draft.text) question.value = chat.draft.text;
    question.placeholder = invitation(chat);
    [send.hidden, send.disabled, stop.hidden] = [chat.busy, !chat.canSend, !chat.busy];
    showAttached(chat.draft.pictures);
    if (losesFocus) focusQuestion();
  });
}

function invitation({ turns, runner }: Chat): string {
  if (turns.length === 0) return "Ask about a picture";
  return runner.server ? "The whole chat goes to the server" : "Ask a follow-up";
}

/** Not on a touch screen, where the keyboard would cover the answer. */
export function focusQuestion(): void {
  if (!matchMedia("(pointer: coarse)").matches) byId("question").focus();
}

function attachment(chat: Chat, picture: Picture): View {
  const { name } = picture.file;
  const [image, note] = [thumbnail(picture), h("span", { class: "fine" })];
  const remove = () => {
    chat.detach(picture);
    focusQuestion();
  };
  const element = h(
    "li",
    {},
    image.element,
    h("div", {}, h("span", { class: "name", title: name }, name), note),
    button({ class: "icon", "aria-label": `Remove ${name}` }, remove, "×"),
  );
  return {
    element,
    update() {
      image.update();
      element.dataset.state = picture.problem ? "refused" : (chat.encoding.jobs.get(picture)?.state ?? "waiting");
      if (picture.problem) note.role = "alert";
      setText(note, picture.problem ?? progress(chat, picture));
    },
  };
}

function progress(chat: Chat, picture: Picture): string {
  const [job, tokens] = [chat.encoding.jobs.get(picture), chat.detail.cost(picture)];
  if (job?.state === "encoding") {
    const { done = 0, total = 0 } = job.progress ?? {};
    return total > 1 ? `Encoding tile ${Math.min(done + 1, total)} of ${total}` : "Encoding";
  }
  const cost = tokens === undefined ? "Reading" : counted(tokens, "token");
  return job?.state === "ready" ? `Encoded · ${cost}` : cost;
}
