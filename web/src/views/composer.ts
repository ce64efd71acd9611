/** The message being written, and its pictures. */

import { explainFile } from "../advice";
import { button, byId, h, list, setText, type View } from "../dom";
import { counted } from "../format";
import { onChange } from "../state/changes";
import type { Chat } from "../state/chat";
import type { Picture } from "../state/picture";
import { joined } from "../state/turn";
import { thumbnail } from "./thumbnail";

export function showComposer(chat: Chat): void {
  const question = byId<HTMLTextAreaElement>("question");
  const [send, stop] = [byId<HTMLButtonElement>("send"), byId("stop")];
  const showAttached = list(byId("attached"), (picture: Picture) => attachment(chat, picture));
  const showRefused = list(byId("refused"), (picture: Picture) => refusal(chat, picture));

  chat.type(joined(chat.draft, { text: question.value, pictures: [] }).text); // what was typed before the script ran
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
  stop.addEventListener("click", () => chat.stop());
  byId("cancel-edit").addEventListener("click", () => chat.cancelEdit());
  addEventListener("keydown", ({ key }) => {
    if (key === "Escape" && !document.querySelector("dialog[open], :popover-open")) chat.stop();
  });

  onChange(() => {
    const losesFocus = document.activeElement === (chat.busy ? send : stop);
    if (question.value !== chat.draft.text) question.value = chat.draft.text;
    question.placeholder = invitation(chat);
    [send.hidden, send.disabled, stop.hidden] = [chat.busy, !chat.canSend, !chat.busy];
    showAttached(chat.draft.pictures);
    showRefused(chat.refused);
    byId("editing").hidden = !chat.editing;
    setText(byId("editing-note"), editingNote(chat));
    if (losesFocus) focusQuestion();
  });
}

function invitation({ turns, backend }: Chat): string {
  if (turns.length === 0) return "Ask about a picture";
  return backend.remote ? "The whole chat goes to the server" : "Ask a follow-up";
}

function editingNote({ turns, history }: Chat): string {
  const later = turns.length - history.length - 1;
  return `Sending replaces this question and its answer${later > 0 ? `, and removes ${counted(later, "later turn")}` : ""}.`;
}

/** Not on a touch screen, where the keyboard would cover the answer. */
export function focusQuestion(): void {
  if (!matchMedia("(pointer: coarse)").matches) byId("question").focus();
}

function attachment(chat: Chat, picture: Picture): View {
  const { name } = picture.file;
  const [image, note] = [thumbnail(picture), h("span", { class: "fine" })];
  const element = h(
    "li",
    {},
    image.element,
    h("div", {}, h("span", { class: "name", title: name }, name), note),
    button({ class: "icon", "aria-label": `Remove ${name}` }, detaching(chat, picture), "×"),
  );
  return {
    element,
    update() {
      image.update();
      const { backend } = chat;
      const refused = backend.refusal(picture);
      element.dataset.state = refused ? "refused" : (backend.encoding.jobs.get(picture)?.state ?? "waiting");
      setText(note, refused ? "Cannot be used" : progress(chat, picture));
    },
  };
}

/** Why Send is off. It is apart from the attachments, which may have scrolled out of view. */
function refusal(chat: Chat, picture: Picture): View {
  const text = h("p");
  return {
    element: h(
      "div",
      { class: "problem notice", role: "alert" },
      text,
      button({}, detaching(chat, picture), "Remove it"),
    ),
    update: () => setText(text, explainFile(picture.file.name, chat.backend.refusal(picture))),
  };
}

function detaching(chat: Chat, picture: Picture): () => void {
  return () => {
    chat.detach(picture);
    focusQuestion();
  };
}

function progress({ backend }: Chat, picture: Picture): string {
  const [job, tokens] = [backend.encoding.jobs.get(picture), backend.detail.cost(picture)];
  if (job?.state === "encoding") {
    const { done = 0, total = 0 } = job.progress ?? {};
    return total > 1 ? `Encoding tile ${Math.min(done + 1, total)} of ${total}` : "Encoding";
  }
  const unread = backend.device.refusals.has(picture) ? "For the server to read" : "Reading";
  const cost = tokens === undefined ? unread : counted(tokens, "token");
  return job?.state === "ready" ? `Encoded · ${cost}` : cost;
}
