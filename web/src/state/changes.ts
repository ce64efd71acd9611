/** The page's one signal. Whoever changes state calls `changed`, and each listener catches up with all of it. */

const listeners: (() => void)[] = [];
let scheduled = false;

export function onChange(listener: () => void): void {
  listeners.push(listener);
  changed();
}

export function changed(): void {
  if (scheduled) return;
  scheduled = true;
  queueMicrotask(() => {
    scheduled = false;
    for (const listener of listeners) listener();
  });
}
