/** The site's own `settings.json`. Nothing is read from the page's address, so a link cannot redirect pictures. */

export interface ModelEntry {
  /** A hub id, or a folder's URL. */
  model: string;
  /** What the page calls the model. */
  title: string;
  /** About how much a visitor downloads. */
  megabytes?: number;
  /** The address of an `inlaid serve` that runs this model. */
  server?: string;
}

export interface Settings {
  models: [ModelEntry, ...ModelEntry[]];
  /** The hub's address. */
  endpoint: string;
  /** How long a server may be silent before the page says so. */
  patienceSeconds: number;
}

export async function readSettings(): Promise<Settings> {
  const response = await fetch("settings.json", { cache: "no-cache" });
  if (!response.ok) throw new Error(`the host answered ${response.status}`);
  const { models, endpoint = "https://huggingface.co", patienceSeconds = 5, ...only } = await response.json();
  const [first, ...others] = models ?? [{ title: "The model", ...only }];
  return { models: [readEntry(first), ...others.map(readEntry)], endpoint: absolute(endpoint), patienceSeconds };
}

export function isHubId(name: string): boolean {
  return /^\w[\w.-]*\/\w[\w.-]*$/.test(name);
}

function readEntry({ model, title, megabytes, server }: Partial<ModelEntry> = {}): ModelEntry {
  if (typeof model !== "string" || !model) throw new Error("it names no model");
  return { model, title: title ?? model, megabytes, server: server ? absolute(server) : undefined };
}

function absolute(address: string): string {
  return new URL(address, document.baseURI).href.replace(/(\/v1)?\/?$/, "");
}
