/** The conversation, and everything that a visitor can do to it. */

import { codeOf } from "../advice";
import type { Settings } from "../settings";
import { changed, onChange } from "./changes";
import { BLANK, Detail } from "./detail";
import { Encoding, timedEncode } from "./encoding";
import { Picture } from "./picture";
import { Processors } from "./processors";
import { type Place, Runner } from "./runner";
import { type Answer, isRunning, newAnswer, type Question, type Turn, toMessages, usable } from "./turn";

const DEFAULT_QUESTION = "Describe this picture.";
/** Greedy decoding would only repeat a finished answer. */
const ANOTHER_ANSWER = { temperature: 0.7, topP: 0.9 };

export class Chat {
  turns: Turn[] = [];
  draft: Question = { text: "", pictures: [] };
  runner: Runner;
  /** Something that went wrong outside any answer, such as fetching a sample. */
  mishap: unknown;
  /** Encoding waits for this. The inspector sets it, because a tile holds the worker for seconds. */
  inspected: Promise<unknown> = Promise.resolve();
  readonly title: string;
  readonly device: Runner;
  readonly server: Runner | undefined;
  readonly processors: Processors;
  readonly detail: Detail;
  readonly encoding = new Encoding(() => this.inspected);
  readonly #preparing = new Map<Runner, Promise<void>>();
  readonly #prepared = new Set<Runner>();

  constructor({ model, server, title }: Settings) {
    this.title = title ?? "The model";
    this.runner = this.device = new Runner(model);
    this.server = server ? new Runner(model, server) : undefined;
    this.processors = new Processors(this.device);
    this.detail = new Detail(this.processors, model);
  }

  get busy(): boolean {
    return this.turns.some(({ answer }) => isRunning(answer));
  }

  get canSend(): boolean {
    const { text, pictures } = this.draft;
    return !this.busy && Boolean(text.trim() || pictures.length) && !pictures.some(({ problem }) => problem);
  }

  get measuring(): boolean {
    return this.runner.model !== undefined && !this.#prepared.has(this.runner);
  }

  /** Whether the model is encoding or answering on this device. */
  get working(): boolean {
    const encoding = [...this.encoding.jobs.values()].some(({ state }) => state === "encoding");
    const answering = this.turns.some(({ answer }) => isRunning(answer) && (answer.progress || answer.text));
    return this.runner === this.device && (encoding || answering);
  }

  /** The pictures that earlier turns bring to the next prompt. */
  get earlierPictures(): Picture[] {
    return usable(this.turns).flatMap(({ pictures }) => pictures);
  }

  start(): void {
    onChange(() => this.#encodeAhead());
    // Someone who has asked to save data may have come only to look. Their first question starts the download.
    if ((navigator as { connection?: { saveData?: boolean } }).connection?.saveData) this.detail.ready();
    else this.prepare().catch(() => {}); // the runner keeps its failure, for the page to show
  }

  /** Loads the model in the chosen place, and finds how much detail suits it. */
  prepare(runner = this.runner): Promise<void> {
    const current = runner.model || runner.loading ? this.#preparing.get(runner) : undefined;
    const preparing = current ?? this.#prepare(runner);
    this.#preparing.set(runner, preparing);
    return preparing;
  }

  /** An answer that is under way starts again in the new place. */
  moveTo(place: Place): void {
    const interrupted = this.busy;
    this.stop();
    this.runner = (place === "server" && this.server) || this.device;
    this.prepare().catch(() => {});
    if (interrupted) this.retry();
    changed();
  }

  type(text: string): void {
    this.draft.text = text;
    changed();
  }

  attach(files: Iterable<File>): void {
    for (const file of files) this.draft.pictures.push(new Picture(file, this.runner.place === "server"));
    this.mishap = undefined;
    changed();
  }

  detach(picture: Picture): void {
    this.draft.pictures = this.draft.pictures.filter((other) => other !== picture);
    picture.release();
    changed();
  }

  send(): void {
    if (!this.canSend) return;
    const { text, pictures } = this.draft;
    this.draft = { text: "", pictures: [] };
    this.#ask({ text: text.trim() || DEFAULT_QUESTION, pictures });
  }

  /** Asks about a picture in one step, and leaves the draft as it is. */
  askAbout(file: File, text: string): void {
    if (!this.busy) this.#ask({ text, pictures: [new Picture(file, this.runner.place === "server")] });
  }

  stop(): void {
    const answer = this.turns.at(-1)?.answer;
    if (!answer || !isRunning(answer)) return;
    answer.state = "stopped";
    answer.controller.abort();
    changed();
  }

  retry(): void {
    const turn = this.turns.at(-1);
    if (!turn || this.busy) return;
    const sampling = turn.answer.state === "done" ? ANOTHER_ANSWER : {};
    turn.answer = newAnswer();
    this.#answer(turn, sampling);
  }

  clear(): void {
    this.stop();
    for (const picture of this.turns.flatMap(({ pictures }) => pictures)) picture.release();
    this.turns = [];
    changed();
  }

  #ask(question: Question): void {
    const turn = { ...question, answer: newAnswer() };
    this.turns.push(turn);
    this.mishap = undefined;
    this.#answer(turn, {});
  }

  async #answer(turn: Turn, sampling: object): Promise<void> {
    const { answer } = turn;
    const { runner } = this;
    changed();
    try {
      await this.prepare(runner);
      await this.#write(turn, answer, runner, sampling);
      answer.state = "done";
    } catch (error) {
      if (answer.controller.signal.aborted) return;
      [answer.state, answer.error] = ["failed", error];
      if (codeOf(error) === "worker_died") runner.fail(error);
    } finally {
      changed();
    }
  }

  async #write(turn: Turn, answer: Answer, runner: Runner, sampling: object): Promise<void> {
    const { signal } = answer.controller;
    const began = performance.now();
    this.#encodeAhead();
    await Promise.all(turn.pictures.map((picture) => this.encoding.jobs.get(picture)?.settled));
    signal.throwIfAborted();
    answer.budget = this.detail.budget;
    const stream = (await runner.load()).stream(toMessages(usable(this.turns.slice(0, -1)), turn), {
      ...sampling,
      maxImageTokens: answer.budget,
      truncation: true,
      signal,
      onProgress(progress) {
        answer.progress = progress;
        changed();
      },
    });
    for await (const piece of stream) {
      answer.firstToken ??= (performance.now() - began) / 1000;
      answer.state = "writing";
      answer.text += piece;
      changed();
    }
    answer.reply = await stream.reply;
  }

  async #prepare(runner: Runner): Promise<void> {
    this.#prepared.delete(runner);
    const [, model] = await Promise.all([this.detail.ready(), runner.load()]);
    const [coarsest] = this.detail.budgets;
    // On a CPU a trial takes seconds, so a picture that is already waiting is encoded coarsely and timed in its place.
    const waitedFor = model.device === "wasm" && (this.busy || this.draft.pictures.length > 0);
    if (runner.pace === undefined && coarsest && !waitedFor) {
      await this.inspected;
      await timedEncode(runner, BLANK, coarsest).catch((error) => {
        // The trial also shows whether a server answers. Any other failure will come again with a question.
        if (codeOf(error) !== "server") return;
        runner.fail(error);
        throw error;
      });
    }
    const answered = this.turns.some(({ pictures, answer }) => pictures.length > 0 && answer.text);
    if (runner === this.runner && !answered) this.detail.suggest(runner.pace);
    this.#prepared.add(runner);
    changed();
  }

  #encodeAhead(): void {
    const { runner, detail, draft } = this;
    // One budget holds for every picture of a prompt, so the default stays put while there is any.
    if (draft.pictures.length + this.earlierPictures.length === 0) detail.suggest(runner.pace);
    const asked = this.turns.filter(({ answer }) => isRunning(answer)).flatMap(({ pictures }) => pictures);
    const wanted = [...asked, ...draft.pictures].filter(
      (picture) => !picture.problem && (picture.forServer || runner === this.device),
    );
    this.encoding.follow(runner.model && this.#prepared.has(runner) ? wanted : [], runner, detail.budget);
  }
}
