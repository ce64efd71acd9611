type Child = Node | string | false | null | undefined;
type Attributes = Record<string, string | number | undefined>;

export function byId<T extends HTMLElement = HTMLElement>(id: string): T {
  return document.getElementById(id) as T;
}

/** Makes an element. A string among its children is always text, never HTML. */
export function h<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  attributes: Attributes = {},
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag: string, attributes: Attributes = {}, ...children: Child[]): SVGElement {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function button(attributes: Attributes, onClick: () => void, ...children: Child[]): HTMLButtonElement {
  const element = h("button", { type: "button", ...attributes }, ...children);
  element.addEventListener("click", onClick);
  return element;
}

/** Leaves equal text alone, so that a selection survives and a screen reader does not repeat it. */
export function setText(element: Element, text: string): void {
  if (element.textContent !== text) element.textContent = text;
}

/** Shows an element with this text, or hides it if there is none. */
export function showText(element: HTMLElement, text: string | undefined): void {
  element.hidden = !text;
  setText(element, text ?? "");
}

/** A click changes what is under the pointer, so the second half of a double click would press something else. */
export function ignoreDoubleClicks(): void {
  const ignore = (event: MouseEvent) => {
    if (event.detail < 2 || !(event.target as Element).closest("button")) return;
    event.preventDefault();
    event.stopPropagation();
  };
  for (const type of ["mousedown", "click"] as const) addEventListener(type, ignore, { capture: true });
}

export interface View {
  element: HTMLElement;
  update(): void;
}

/** Keeps one view for each item, so that focus and loaded pictures survive an update. */
export function list<Item>(parent: HTMLElement, create: (item: Item) => View): (items: readonly Item[]) => void {
  const views = new Map<Item, View>();
  return (items) => {
    for (const [item, { element }] of views) {
      if (!items.includes(item) && views.delete(item)) element.remove();
    }
    for (const [index, item] of items.entries()) {
      const view = views.get(item) ?? create(item);
      if (!views.has(item)) parent.insertBefore(view.element, parent.children[index] ?? null);
      views.set(item, view);
      view.update();
    }
  };
}

function fill<T extends Element>(element: T, attributes: Attributes, children: Child[]): T {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined) element.setAttribute(name, String(value));
  }
  element.append(...children.filter((child): child is Node | string => Boolean(child)));
  return element;
}
