/** One request for a model's file. It reports what happened, and the core decides what that means. */

import type { Draft, Stored } from "../system";

/** `Answer` in `inlaid/core/host/files.py`. */
export interface Answer {
  status?: number;
  failure?: "timeout" | "broken" | "disk";
  detail?: string;
  error?: string | null;
  commit?: string | null;
  tag?: string;
  size?: number;
  page?: boolean;
  retry_after?: string | null;
  received?: number;
  file?: Stored;
}

/** Ends a request after a time of silence, or when its call is cancelled. */
export class Deadline {
  readonly signal: AbortSignal;
  readonly #silence = new AbortController();

  constructor(
    private readonly seconds: number,
    cancelled: AbortSignal,
  ) {
    this.signal = AbortSignal.any([cancelled, this.#silence.signal]);
  }

  /** Only waits for the network count, so that a slow disk is not taken for a stall. */
  wait<T>(network: Promise<T>): Promise<T> {
    const { signal } = this;
    return new Promise((resolve, reject) => {
      const timer = setTimeout(() => this.#silence.abort(), Math.min(this.seconds * 1000, 2 ** 31 - 1));
      const end = () => {
        clearTimeout(timer);
        signal.removeEventListener("abort", end);
        reject(signal.reason);
      };
      // In Node, a read of a body does not always end when its request is aborted.
      network.then(resolve, reject).then(end);
      if (signal.aborted) end();
      else signal.addEventListener("abort", end);
    });
  }

  explain(error: unknown): Answer {
    const { message, cause } = error as Error & { cause?: Error };
    return this.#silence.signal.aborted
      ? { failure: "timeout" }
      : { failure: "broken", detail: cause?.message || message };
  }
}

const validator = ({ headers }: Response) => headers.get("etag") ?? headers.get("last-modified");
const sizeOf = ({ headers }: Response) => (headers.has("content-encoding") ? 0 : Number(headers.get("content-length")));

export function describe(response: Response): Answer & { tag: string } {
  const { status, headers } = response;
  return {
    status,
    error: headers.get("x-error-code"),
    commit: headers.get("x-repo-commit"),
    tag: validator(response) ? `${validator(response)} ${headers.get("content-length")}` : "",
    size: sizeOf(response),
    page: !!headers.get("content-type")?.startsWith("text/html"),
    retry_after: headers.get("retry-after"),
  };
}

/** A file's download, over as many requests as it takes. */
export class Transfer {
  #draft?: Draft;
  /** The response that the draft began with. */
  #first?: Response;
  #received = 0;

  constructor(private readonly start: () => Draft) {}

  async attempt(
    request: (headers: Record<string, string>) => Promise<Response>,
    deadline: Deadline,
    report: (done: number, total: number) => void,
  ): Promise<Answer> {
    let response: Response;
    try {
      response = await deadline.wait(request(this.#canResume() ? { range: `bytes=${this.#received}-` } : {}));
    } catch (error) {
      return deadline.explain(error);
    }
    const reader = (response.body ?? new Blob().stream()).getReader();
    try {
      if (response.status === 416 || (response.status === 206 && !this.#isContinuedBy(response))) {
        await this.discard();
        return { failure: "broken", detail: "the file changed during its download" };
      }
      if (!response.ok) return describe(response);
      if (response.status !== 206) {
        await this.discard();
        [this.#draft, this.#first] = [this.start(), response];
      }
      return await this.#save(this.#draft as Draft, this.#first as Response, reader, deadline, report);
    } catch (error) {
      return { failure: "disk", detail: (error as Error).message };
    } finally {
      reader.cancel().catch(() => {});
    }
  }

  async discard(): Promise<void> {
    await this.#draft?.discard();
    [this.#draft, this.#first, this.#received] = [undefined, undefined, 0];
  }

  async #save(
    draft: Draft,
    first: Response,
    reader: ReadableStreamDefaultReader<Uint8Array>,
    deadline: Deadline,
    report: (done: number, total: number) => void,
  ): Promise<Answer> {
    let [cut, reported] = [undefined as Answer | undefined, 0];
    // When the network fails the stream just ends, so that the draft keeps what has come.
    const body = new ReadableStream<Uint8Array>({
      pull: async (controller) => {
        const chunk = await deadline.wait(reader.read()).catch((error) => {
          cut = deadline.explain(error);
        });
        if (!chunk?.value) return controller.close();
        this.#received += chunk.value.length;
        if (performance.now() - reported > 100) {
          reported = performance.now();
          report(this.#received, sizeOf(first));
        }
        controller.enqueue(chunk.value);
      },
    });
    await draft.append(body);
    if (cut) return { ...cut, received: this.#canResume() ? this.#received : 0 };
    report(this.#received, this.#received);
    const answer = describe(first);
    return { ...answer, file: await draft.finish(answer.tag) };
  }

  #canResume(): boolean {
    return !!this.#first && !!validator(this.#first) && 0 < this.#received && this.#received < sizeOf(this.#first);
  }

  /** The server is not asked to check this with `If-Range`, which a page could send only after a preflight. */
  #isContinuedBy(rest: Response): boolean {
    const first = this.#first;
    return !!first && validator(rest) === validator(first) && this.#received + sizeOf(rest) === sizeOf(first);
  }
}
