/** An answer's text, token by token. Pointing at a token, or stepping to it with the arrow keys, shows its probability. */

import { byId, h } from "../dom";
import { percent } from "../format";
import type { Answer, Piece } from "../state/turn";

const STEPS: Record<string, number> = { ArrowLeft: -1, ArrowRight: 1 };
const MARGIN = 8;

const pieceOf = new WeakMap<EventTarget, Piece>();
let lit: HTMLElement | undefined;

export function answerText(): { element: HTMLElement; show(answer: Answer): void } {
  const element = h("p", { class: "text" });
  element.addEventListener("pointerover", ({ target }) => point(target));
  // A finger leaves as soon as it lifts. The text has the focus by then, and keeps the tip until it loses that.
  element.addEventListener("pointerleave", ({ pointerType }) => pointerType === "touch" || point(null));
  element.addEventListener("pointercancel", () => point(null));
  element.addEventListener("blur", () => point(null));
  element.addEventListener("keydown", ({ key }) => {
    const [tokens, step] = [[...element.children], STEPS[key]];
    if (step) point(tokens.at((tokens.indexOf(lit as Element) + step) % tokens.length) ?? null);
    else if (key === "Escape") point(null);
  });

  let shown: Answer | undefined;
  return {
    element,
    show(answer) {
      if (answer !== shown) element.replaceChildren();
      if (lit && !lit.isConnected) point(null);
      shown = answer;
      element.classList.toggle("json", answer.json === true);
      for (const piece of answer.pieces.slice(element.childElementCount)) {
        const token = h("span", {}, element.textContent ? piece.text : piece.text.trimStart());
        token.style.setProperty("--doubt", String(1 - piece.probability));
        pieceOf.set(token, piece);
        element.append(token);
        element.tabIndex = 0;
      }
    },
  };
}

function point(target: EventTarget | null): void {
  const [tip, piece] = [byId("probability"), target && pieceOf.get(target)];
  lit?.classList.remove("lit");
  lit = piece ? (target as HTMLElement) : undefined;
  tip.hidden = !piece;
  if (!piece || !lit) return;
  lit.classList.add("lit");
  const others = piece.likeliest.filter(([token]) => token !== piece.text);
  tip.replaceChildren(row(piece.text, piece.probability), ...others.map((other) => row(...other)));
  const [{ left, top, bottom }, { offsetWidth, offsetHeight }] = [lit.getBoundingClientRect(), tip];
  tip.style.left = `${Math.max(Math.min(left, innerWidth - offsetWidth - MARGIN), MARGIN)}px`;
  tip.style.top = `${top > offsetHeight + 2 * MARGIN ? top - offsetHeight - MARGIN : bottom + MARGIN}px`;
}

function row(token: string, probability: number): HTMLElement {
  const element = h("p", {}, h("code", {}, token.replaceAll("\n", "↵")), h("span", {}, percent(probability)));
  element.style.setProperty("--share", `${100 * probability}%`);
  return element;
}
