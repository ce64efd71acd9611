/** What has gone wrong, with the ways on, and the chance to undo a removal. */

import { explain } from "../advice";
import { button, byId, h, setText } from "../dom";
import { counted } from "../format";
import type { Backend } from "../state/backend";
import { onChange } from "../state/changes";
import type { Chat } from "../state/chat";
import { focusQuestion } from "./composer";

export function showNotices(chat: Chat): void {
  const text = h("p");
  const again = button({}, () => chat.moveTo(chat.backend.runner.place), "Try again");
  const elsewhere = button({}, () => chat.moveTo(chat.backend.remote ? "device" : "server"));
  byId("failure").append(text, again, elsewhere);
  byId("undo").addEventListener("click", () => {
    chat.undo();
    focusQuestion();
  });

  onChange(() => {
    const { backend, mishap, removal } = chat;
    const trouble = troubleOf(backend);
    byId("failure").hidden = !(mishap ?? trouble);
    setText(text, mishap ?? trouble ?? "");
    again.hidden = !trouble;
    elsewhere.hidden = !backend.server || !(trouble || backend.remote);
    setText(elsewhere, backend.remote ? "Use this device" : "Use the server");
    byId("removal").hidden = !removal;
    setText(byId("removal-note"), removal?.what ?? "");
  });
}

function troubleOf({ runner, remote }: Backend): string | undefined {
  if (runner.failure) return explain(runner.failure);
  return remote?.slow
    ? `The server has sent nothing for ${counted(remote.patienceSeconds, "second")} or more.`
    : undefined;
}
