/** The site's own `settings.json`. Nothing is read from the page's address, so a link cannot redirect pictures. */
export interface Settings {
  /** A hub id, or a folder's URL. */
  model: string;
  /** What the page calls the model. */
  title?: string;
  /** The address of an `inlaid serve`. */
  server?: string | null;
}

export async function readSettings(): Promise<Settings> {
  const response = await fetch("settings.json", { cache: "no-cache" });
  if (!response.ok) throw new Error(`the host answered ${response.status}`);
  const { model, title, server } = await response.json();
  if (typeof model !== "string" || !model) throw new Error("it names no model");
  return { model, title, server: server && new URL(server, document.baseURI).href };
}
