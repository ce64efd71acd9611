/** One model of the menu: the places where it runs, its processor, and the pictures that it is encoding. */

import type { InputError } from "inlaid";
import type { ModelEntry, Settings } from "../settings";
import { changed } from "./changes";
import { BLANK, Detail } from "./detail";
import { Device } from "./device";
import { Encoding } from "./encoding";
import type { Picture } from "./picture";
import { Processors } from "./processors";
import type { Place, Runner } from "./runner";
import { Server } from "./server";

/** What the chat has for the model. */
export interface Workload {
  /** The pictures of the question that is being answered, and of the draft. */
  fresh: Picture[];
  /** Whether earlier turns have pictures. */
  earlier: boolean;
  busy: boolean;
}

export class Backend {
  runner: Runner;
  /** Encoding waits for this. The inspector sets it, because a tile holds the worker for seconds. */
  inspected: Promise<unknown> = Promise.resolve();
  readonly device: Device;
  readonly server: Server | undefined;
  readonly processors: Processors;
  readonly detail: Detail;
  readonly encoding = new Encoding(() => this.inspected);
  #preparing: Promise<void> | undefined;
  #timed = false;

  constructor(
    readonly entry: ModelEntry,
    { endpoint, patienceSeconds }: Settings,
    private readonly workload: () => Workload,
  ) {
    this.runner = this.device = new Device(entry.model, endpoint);
    this.server = entry.server ? new Server(entry.model, entry.server, patienceSeconds) : undefined;
    this.processors = new Processors(this.device);
    this.detail = new Detail(this.processors, this.device, () => this.remote?.maxImageTokens);
  }

  /** The server, while the switch is on it. */
  get remote(): Server | undefined {
    return this.runner === this.server ? this.server : undefined;
  }

  get measuring(): boolean {
    return !this.remote && this.device.ready && !this.#timed;
  }

  /** Why the model cannot take a picture, where it runs now and at this detail. */
  refusal(picture: Picture, runner = this.runner): InputError | undefined {
    const error = runner.refusals.get(picture);
    const outgrown = error?.code === "budget_too_small" && Number(error.details.minimum) <= (this.detail.budget ?? 0);
    return outgrown ? undefined : error;
  }

  /** Loads the model in the chosen place, and finds how much detail suits it. */
  prepare(): Promise<void> {
    if (this.remote) return this.#prepareServer(this.remote);
    if (!(this.#preparing && (this.device.ready || this.device.loading))) this.#preparing = this.#prepareDevice();
    return this.#preparing;
  }

  /** Gives up the work under way, and any connection. */
  moveTo(place: Place): void {
    this.encoding.follow([], this.runner, undefined);
    this.server?.dispose();
    this.runner = (place === "server" && this.server) || this.device;
  }

  encodeAhead(): void {
    const { runner, detail, remote } = this;
    const { fresh, earlier } = this.workload();
    // One budget holds for every picture of a prompt, so the default stays put while there is any.
    if (fresh.length === 0 && !earlier) detail.suggest(runner.pace);
    const wanted = fresh.filter(
      (picture) => picture.kind === "image" && !this.refusal(picture) && (picture.forServer || !remote),
    );
    this.encoding.follow(runner.ready && !this.measuring ? wanted : [], runner, detail.budget);
  }

  dispose(): void {
    this.moveTo("device");
    this.device.dispose();
    this.processors.dispose();
  }

  async #prepareDevice(): Promise<void> {
    this.#timed = false;
    const [, model] = await Promise.all([this.detail.ready(), this.device.load()]);
    const { fresh, busy } = this.workload();
    // On a CPU a trial takes seconds, so a picture that is already waiting is encoded coarsely and timed in its place.
    if (!(model.device === "wasm" && (busy || fresh.length > 0))) {
      await this.inspected;
      await this.#time(this.device);
    }
    if (!this.remote && !this.workload().earlier) this.detail.suggest(this.device.pace);
    this.#timed = true;
    changed();
  }

  /** No question waits for the server's trial, which is only there to choose the default detail. */
  async #prepareServer(server: Server): Promise<void> {
    await Promise.all([this.detail.ready(), server.load()]);
    const { fresh, busy } = this.workload();
    if (server !== this.remote || busy || fresh.length > 0) return;
    this.#time(server, AbortSignal.timeout(server.patienceSeconds * 1000)).then(changed);
  }

  /** Never rejects: a failure will come again with a question. */
  async #time(runner: Runner, signal?: AbortSignal): Promise<void> {
    const [maxImageTokens] = this.detail.budgets;
    if (runner.pace !== undefined || maxImageTokens === undefined) return;
    await runner.encodePart(BLANK, { maxImageTokens, signal }).catch(() => {});
  }
}
