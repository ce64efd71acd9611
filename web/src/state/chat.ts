/**
 * The conversation, and everything that a visitor can do to it.
 *
 * Every turn on screen is in the next prompt. A question that gets no word of an answer, because it was refused or
 * stopped or the model failed, is therefore no turn: it goes back to the composer.
 */

import { explain, explainFile, isRefusal } from "../advice";
import type { ModelEntry, Settings } from "../settings";
import { Backend } from "./backend";
import { changed, onChange } from "./changes";
import { JsonAnswers } from "./json";
import { Picture } from "./picture";
import { picturesIn, promptOf } from "./prompt";
import type { Place } from "./runner";
import { type Answer, isRunning, joined, newAnswer, type Question, type Turn, writer } from "./turn";

/** Greedy decoding would only repeat a finished answer. */
const ANOTHER_ANSWER = { temperature: 0.7, topP: 0.9 };
const RIVALS = 5;

/** What survives a reload. */
export interface Saved {
  model: string;
  turns: Turn[];
  draft: Question;
  /** The turn that the draft will replace, and the draft that waits meanwhile. */
  editing?: { index: number; setAside: Question };
  json: { on: boolean; schema: string };
}

export class Chat {
  turns: Turn[] = [];
  draft: Question = { text: "", pictures: [] };
  editing: Saved["editing"];
  backend: Backend;
  /** What last went wrong outside any answer, in a visitor's words. */
  mishap: string | undefined;
  /** The turns as they were before some were removed. They are kept in memory only. */
  removal: { what: string; turns: Turn[] } | undefined;
  readonly json = new JsonAnswers();
  #answering = new AbortController();
  /** If the latest question was an edit, the turns as they were before it. */
  #replaced: Turn[] | undefined;

  constructor(
    readonly settings: Settings,
    saved?: Saved,
  ) {
    this.backend = this.#backendFor(settings.models.find(({ model }) => model === saved?.model) ?? settings.models[0]);
    if (!saved) return;
    [this.turns, this.draft, this.editing] = [saved.turns, saved.draft, saved.editing];
    Object.assign(this.json, saved.json);
    this.stop(); // the page was closed during an answer
  }

  get saved(): Saved {
    const { turns, draft, editing, json } = this;
    return { model: this.backend.entry.model, turns, draft, editing, json: { on: json.on, schema: json.schema } };
  }

  get running(): Turn | undefined {
    const last = this.turns.at(-1);
    return last && isRunning(last.answer) ? last : undefined;
  }

  get busy(): boolean {
    return this.running !== undefined;
  }

  /** The turns that the draft follows on from. */
  get history(): Turn[] {
    return this.turns.slice(0, this.editing?.index);
  }

  /** The draft's pictures that the model cannot take. */
  get refused(): Picture[] {
    return this.draft.pictures.filter((picture) => this.backend.refusal(picture));
  }

  get canSend(): boolean {
    const { text, pictures } = this.draft;
    return !this.busy && Boolean(text.trim() || pictures.length) && this.refused.length === 0 && !this.json.problem;
  }

  /** Whether the model is encoding or answering on this device. */
  get working(): boolean {
    const encoding = [...this.backend.encoding.jobs.values()].some(({ state }) => state === "encoding");
    const answer = this.running?.answer;
    return !this.backend.remote && Boolean(encoding || answer?.progress || answer?.pieces.length);
  }

  start(): void {
    onChange(() => this.backend.encodeAhead());
    // Someone who has asked to save data may have come only to look. Their first question starts the download.
    if ((navigator as { connection?: { saveData?: boolean } }).connection?.saveData) this.backend.detail.ready();
    else this.#resume();
  }

  /** An answer that is under way starts again in the new place. Moving to the same place is a way to try again. */
  moveTo(place: Place): void {
    this.#answering.abort();
    this.backend.moveTo(place);
    this.#resume();
  }

  /** The chat goes on with another model, on this device. */
  choose(entry: ModelEntry): void {
    this.#answering.abort();
    this.backend.dispose();
    this.backend = this.#backendFor(entry);
    this.#resume();
  }

  report(mishap: string | undefined): void {
    this.mishap = mishap;
    changed();
  }

  type(text: string): void {
    this.draft.text = text;
    changed();
  }

  attach(files: Iterable<File>): void {
    for (const file of files) this.draft.pictures.push(this.#picture(file));
    this.report(undefined);
  }

  detach(picture: Picture): void {
    this.draft.pictures = this.draft.pictures.filter((other) => other !== picture);
    this.report(undefined);
  }

  send(): void {
    if (!this.canSend) return;
    const [{ text, pictures }, { turns, editing }] = [this.draft, this];
    [this.turns, this.draft, this.editing] = [this.history, editing?.setAside ?? { text: "", pictures: [] }, undefined];
    const subject = pictures.some(({ kind }) => kind === "video") ? "video" : "picture";
    this.#ask({ text: text.trim() || `Describe this ${subject}.`, pictures }, editing && turns);
  }

  /** Asks about a picture in one step, and leaves the draft as it is. */
  askAbout(file: File, text: string): void {
    if (this.turns.length === 0) this.#ask({ text, pictures: [this.#picture(file)] });
  }

  stop(): void {
    this.#answering.abort();
    if (this.running) this.#interrupt(this.running);
  }

  retry(): void {
    const turn = this.turns.at(-1);
    if (!turn || this.busy || this.editing) return;
    [turn.earlier, this.mishap, this.removal] = [turn.answer, undefined, undefined];
    this.#answer(turn);
  }

  /** Puts a question in the composer. Nothing is replaced until it is sent. */
  edit(turn: Turn): void {
    if (this.busy || this.editing) return;
    this.editing = { index: this.turns.indexOf(turn), setAside: this.draft };
    [this.draft, this.removal] = [{ text: turn.text, pictures: [...turn.pictures] }, undefined];
    this.report(undefined);
  }

  cancelEdit(): void {
    [this.draft, this.editing] = [this.editing?.setAside ?? this.draft, undefined];
    this.report(undefined);
  }

  remove(turn: Turn): void {
    this.#keepOnly(
      this.turns.filter((other) => other !== turn),
      "The turn is removed.",
    );
  }

  clear(): void {
    this.#keepOnly([], "The chat is erased.");
  }

  undo(): void {
    [this.turns, this.removal] = [this.removal?.turns ?? this.turns, undefined];
    changed();
  }

  #keepOnly(turns: Turn[], what: string): void {
    if (this.busy || this.editing) return;
    [this.removal, this.turns] = [{ what, turns: this.turns }, turns];
    this.report(undefined);
  }

  #backendFor(entry: ModelEntry): Backend {
    return new Backend(entry, this.settings, () => ({
      fresh: picturesIn([...(this.running ? [this.running] : []), this.draft]),
      earlier: picturesIn(this.history.filter((turn) => turn !== this.running)).length > 0,
      busy: this.busy,
    }));
  }

  #picture(file: File): Picture {
    return new Picture(file, this.backend.remote !== undefined);
  }

  #resume(): void {
    const turn = this.running;
    if (turn?.answer.pieces.length) turn.earlier ??= { ...turn.answer, state: "stopped" };
    if (turn) this.#answer(turn);
    else this.backend.prepare().catch(() => {}); // the runner keeps its failure, for the page to show
    this.report(undefined);
  }

  #ask(question: Question, replaced?: Turn[]): void {
    const turn = { ...question, answer: newAnswer() };
    this.turns = [...this.turns, turn];
    [this.#replaced, this.mishap, this.removal] = [replaced, undefined, undefined];
    this.#answer(turn);
  }

  async #answer(turn: Turn): Promise<void> {
    this.#answering = new AbortController();
    const { signal } = this.#answering;
    const answer = newAnswer();
    turn.answer = answer;
    changed();
    try {
      await this.#write(turn, answer, signal);
      signal.throwIfAborted();
      [answer.state, turn.earlier] = ["done", undefined];
      changed();
    } catch (error) {
      if (signal.aborted) return;
      console.warn(error);
      this.#interrupt(turn, error);
    }
  }

  async #write(turn: Turn, answer: Answer, signal: AbortSignal): Promise<void> {
    const { backend } = this;
    const [earlier, responseFormat, addToken] = [this.turns.slice(0, -1), this.json.format, writer(answer)];
    await backend.prepare();
    signal.throwIfAborted();
    const began = performance.now();
    backend.encodeAhead();
    await Promise.all(turn.pictures.map((picture) => backend.encoding.jobs.get(picture)?.settled));
    signal.throwIfAborted();
    const [refusal] = turn.pictures.flatMap((picture) => backend.refusal(picture) ?? []);
    if (refusal) throw refusal;

    answer.asked = { model: backend.entry.model, budget: backend.detail.budget, after: earlier.length };
    answer.json = responseFormat !== undefined;
    const options = {
      ...(turn.earlier?.state === "done" && ANOTHER_ANSWER),
      maxImageTokens: answer.asked.budget,
      truncation: true,
      topLogprobs: RIVALS,
      responseFormat,
      signal,
      onProgress(progress: Answer["progress"]) {
        answer.progress = progress;
        changed();
      },
    };
    const reply = await backend.runner.answer(promptOf(earlier, turn), options, (event) => {
      answer.firstToken ??= (performance.now() - began) / 1000;
      addToken(event);
      changed();
    });
    answer.reply = { ...reply, logprobs: null }; // the pieces have them
  }

  /** Ends an answer early, with an error or at the visitor's wish, and keeps the most that can be kept. */
  #interrupt(turn: Turn, error?: unknown): void {
    const { answer, earlier } = turn;
    const failure = error === undefined ? undefined : this.#explain(turn, error);
    turn.earlier = undefined;
    if (answer.pieces.length > 0 && !(failure && earlier?.state === "done")) {
      [answer.state, answer.failure] = [failure ? "failed" : "stopped", failure];
      changed();
    } else if (earlier) {
      turn.answer = earlier;
      this.report(failure && `${failure} The earlier answer is kept.`);
    } else {
      this.#takeBack(turn);
      // The composer itself names a file that is refused.
      this.report(failure && this.refused.length === 0 ? `${failure} Your message is back in the box.` : undefined);
    }
  }

  #takeBack({ text, pictures }: Turn): void {
    const question = { text, pictures: [...pictures] };
    if (this.#replaced) {
      this.editing = { index: this.turns.length - 1, setAside: this.draft };
      [this.turns, this.draft] = [this.#replaced, question];
    } else {
      [this.turns, this.draft] = [this.turns.slice(0, -1), joined(question, this.draft)];
    }
  }

  #explain(turn: Turn, error: unknown): string {
    const picture = picturesIn(this.turns).find((one) => isRefusal(error) && this.backend.refusal(one) === error);
    if (!picture) return explain(error);
    const fault = explainFile(picture.file.name, error);
    return turn.pictures.includes(picture) ? fault : `${fault} It is in an earlier turn, which you can edit or remove.`;
  }
}
