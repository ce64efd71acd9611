/** The detail slider, with its cost in tokens and in seconds. */

import { byId, setText } from "../dom";
import { counted } from "../format";
import { changed, onChange } from "../state/changes";
import type { Chat } from "../state/chat";

export function showDetail(chat: Chat): void {
  const { detail } = chat;
  const slider = byId<HTMLInputElement>("detail");
  slider.addEventListener("input", () => {
    detail.chosen = slider.valueAsNumber;
    changed();
  });
  onChange(() => {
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

function describeCost({ draft, detail, runner }: Chat, budget: number): string {
  const pictures = draft.pictures.filter(({ problem }) => !problem);
  const tokens = pictures.reduce((sum, picture) => sum + (detail.cost(picture) ?? budget), 0) || budget;
  const bound = pictures.length === 0 && detail.level > 0 ? "≤ " : "";
  const time = runner.pace ? ` · ≈${Math.max(Math.round(tokens * runner.pace), 1)} s` : "";
  return bound + counted(tokens, "token") + time;
}

function warning({ turns, detail, earlierPictures, busy }: Chat): string {
  const used = turns.findLast(({ answer }) => answer.text)?.answer.budget;
  if (busy || used === undefined || used === detail.budget || earlierPictures.length === 0) return "";
  const pictures = counted(earlierPictures.length, "earlier picture");
  return `At this detail, your next message also encodes ${pictures} again.`;
}
