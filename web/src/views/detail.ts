/** The detail slider, with its cost in tokens and in seconds. */

import { byId, setText } from "../dom";
import { counted } from "../format";
import { changed, onChange } from "../state/changes";
import type { Chat } from "../state/chat";
import type { Picture } from "../state/picture";
import { picturesIn } from "../state/prompt";

export function showDetail(chat: Chat): void {
  const slider = byId<HTMLInputElement>("detail");
  slider.addEventListener("input", () => {
    chat.backend.detail.chosen = slider.valueAsNumber;
    changed();
  });
  onChange(() => {
    const { detail } = chat.backend;
    byId("detail-control").hidden = detail.budget === undefined;
    if (detail.budget === undefined) return;
    const cost = describeCost(chat, detail.budget);
    slider.max = String(detail.budgets.length - 1);
    slider.value = String(detail.level);
    slider.disabled = chat.busy || detail.budgets.length < 2;
    slider.ariaValueText = cost;
    setText(byId("detail-cost"), cost);
    setText(byId("detail-note"), warning(chat));
  });
}

/** The time is that of the pictures which are still to be encoded. */
function describeCost({ draft, backend }: Chat, budget: number): string {
  const { detail, runner, encoding } = backend;
  const total = (some: Picture[]) => some.reduce((sum, picture) => sum + (detail.cost(picture) ?? budget), 0);
  const pictures = draft.pictures.filter((picture) => !backend.refusal(picture));
  const waiting = pictures.filter((picture) => encoding.jobs.get(picture)?.state !== "ready");
  const [tokens, left] = pictures.length > 0 ? [total(pictures), total(waiting)] : [budget, budget];
  const bound = pictures.length === 0 && detail.level > 0 ? "≤ " : "";
  const time = runner.pace && left ? ` · ≈${Math.max(Math.round(left * runner.pace), 1)} s` : "";
  return bound + counted(tokens, "token") + time;
}

function warning({ history, backend, busy }: Chat): string {
  const used = history.at(-1)?.answer.asked?.budget;
  const { length } = picturesIn(history).filter(({ kind }) => kind === "image");
  if (busy || used === undefined || used === backend.detail.budget || length === 0) return "";
  return `At this detail, your next message also encodes ${counted(length, "earlier picture")} again.`;
}
