/** "What the model sees": keeps one `processor.inspect` in step with the chat. */

import type { ChatOptions, InputError, Inspection, Processor } from "inlaid";
import { codeOf, explain, explainFile } from "../advice";
import { byId, h, setText, showText } from "../dom";
import { counted } from "../format";
import { fetchSample, SAMPLES } from "../samples";
import { isHubId } from "../settings";
import { changed, onChange } from "../state/changes";
import type { Chat } from "../state/chat";
import { Picture } from "../state/picture";
import { culprit, picturesIn, toMessages } from "../state/prompt";
import type { Answer, Question } from "../state/turn";
import { picturesView } from "./pictures";
import { type Subject, subjectOf } from "./subject";
import { answerTimings, inputTimings } from "./timings";
import { tensorsView, tokensView } from "./tokens";

const TYPING_PAUSE_MS = 400;
const SUBJECTS = {
  example: "An example, until you add a picture.",
  draft: "The prompt that you are writing.",
  chat: "The chat so far, as it would be sent now.",
  sent: "The last prompt that you sent.",
};
const NO_NAME = "Give a name such as owner/model, or a whole address that starts with https://.";

export class Inspector {
  readonly #fullDetail = byId<HTMLInputElement>("full-detail");
  readonly #answerSlot = h("div");
  /** The model to inspect in place of the chat's. */
  #other: string | undefined;
  #shownModel: string | undefined;
  #shownLength: number | undefined;
  #example: Question | undefined;
  #shown = { pictures: "", text: "" };
  #shownReply: Answer["reply"];
  #controller = new AbortController();
  #timer: ReturnType<typeof setTimeout> | undefined;

  constructor(private readonly chat: Chat) {
    this.#fullDetail.addEventListener("change", changed);
    byId("to-other-model").addEventListener("click", () => byId("model-name").focus());
    byId("other-model").addEventListener("submit", (event) => {
      event.preventDefault();
      this.#other = byId<HTMLInputElement>("model-name").value.trim() || undefined;
      this.#shown.pictures = ""; // the same name again is a wish to try again
      byId("inspector").scrollTo({ top: 0 });
      changed();
    });
    onChange(() => this.#follow());
    this.#loadExample().catch(() => {}); // the panel then waits for the visitor's own picture
  }

  async #loadExample(): Promise<void> {
    const [sample] = SAMPLES;
    this.#example = { text: sample.question, pictures: [new Picture(await fetchSample(sample))] };
    changed();
  }

  get #model(): string {
    return this.#other ?? this.chat.backend.entry.model;
  }

  #follow(): void {
    const { chat } = this;
    const { backend } = chat;
    clearTimeout(this.#timer);
    const subject = isInView() ? subjectOf(chat, this.#example) : undefined;
    if (!subject) return;
    const full = subject.kind === "example" || this.#fullDetail.checked;
    const budget = full ? undefined : subject.budget;
    const ours = this.#model === backend.entry.model;
    const altered = subject.kind !== "example" && full && !backend.detail.isFull(subject.budget);
    const reply = ours && !altered ? subject.answer?.reply : undefined;
    (this.#fullDetail.parentElement as HTMLElement).hidden = subject.kind === "example";
    this.#showReply(reply);

    const wanted = { pictures: JSON.stringify([this.#model, budget, subject.pictureKey]), text: subject.textKey };
    const newPictures = wanted.pictures !== this.#shown.pictures;
    const current = !newPictures && wanted.text === this.#shown.text;
    byId("inspection").classList.toggle("stale", !current);
    const differs = current && reply && this.#shownLength !== undefined && this.#shownLength !== reply.promptTokens;
    const note = [
      altered ? "A preview at full detail. The model gets less." : SUBJECTS[subject.kind],
      !ours && `As ${this.#model} would see it.`,
      ...subject.unreadable.map(({ file }) => `${file.name} is left out here, because this device cannot read it.`),
      differs && `The model’s own prompt differed from this one: it had ${counted(reply.promptTokens, "token")}.`,
    ];
    setText(byId("inspector-note"), note.filter(Boolean).join(" "));

    const update = () => {
      this.#shown = wanted;
      const inspecting = this.#inspect(subject, { maxImageTokens: budget });
      // Another model's files may be slow to come, and the chat should not wait for those.
      backend.inspected = ours ? inspecting : Promise.resolve();
    };
    // A draft's words can wait for a pause in the typing and in the model's work, which shares one worker with this.
    if (newPictures || (!current && subject.kind !== "draft")) update();
    else if (!current && !chat.working && byId("inspection").ariaBusy !== "true") {
      this.#timer = setTimeout(update, TYPING_PAUSE_MS);
    }
  }

  async #inspect(subject: Subject, options: ChatOptions): Promise<void> {
    this.#controller.abort();
    this.#controller = new AbortController();
    const { signal } = this.#controller;
    const [view, problem] = [byId("inspection"), byId("inspector-problem")];
    const [{ processors, device }, model] = [this.chat.backend, this.#model];
    if (model !== this.#shownModel) view.replaceChildren(h("div", { class: "placeholder" }));
    [view.ariaBusy, problem.hidden, this.#shownModel, this.#shownLength] = ["true", true, model, undefined];
    const contended = this.chat.working || device.loading;
    const named = model === device.name || isHubId(model) || /^(https?:\/\/[^/]|\.{0,2}\/)/i.test(model);
    try {
      if (!named) throw new TypeError(NO_NAME);
      await Promise.all(picturesIn(subject.prompt).map(({ copied }) => copied));
      const inspection = await processors.use(model, (processor) =>
        inspect(processor, subject, { ...options, truncation: true, signal }),
      );
      const pictures = picturesIn(subject.prompt.filter((_, index) => !inspection.dropped.includes(index)));
      const shown = await picturesView(inspection, pictures);
      signal.throwIfAborted();
      const focused = view.contains(document.activeElement) && document.activeElement?.id;
      view.replaceChildren(
        shown,
        tokensView(inspection),
        inputTimings(inspection, contended, () => this.#inspect(subject, { ...options, cache: false })),
        this.#answerSlot,
        tensorsView(inspection),
      );
      if (focused) byId(focused)?.focus();
      this.#shownLength = inspection.length;
    } catch (error) {
      if (signal.aborted) return;
      const picture = culprit(error, subject.prompt);
      // The prompt is then inspected again without the picture.
      if (picture && model === device.name) device.blame(picture, error);
      else {
        view.replaceChildren();
        showText(problem, !named ? NO_NAME : picture ? explainFile(picture.file.name, error) : explain(error));
      }
    }
    view.ariaBusy = "false";
    changed(); // the words may have moved on
  }

  #showReply(reply: Answer["reply"]): void {
    if (reply !== this.#shownReply) this.#answerSlot.replaceChildren(reply ? answerTimings(reply) : "");
    this.#shownReply = reply;
  }
}

/** The budget suits the chat's model. Another may need more, and is then shown at its least. */
async function inspect(processor: Processor, { prompt }: Subject, options: ChatOptions): Promise<Inspection> {
  for (let { maxImageTokens } = options; ; ) {
    try {
      return await processor.inspect(toMessages(prompt), { ...options, maxImageTokens });
    } catch (error) {
      if (codeOf(error) !== "budget_too_small") throw error;
      maxImageTokens = (error as InputError).details.minimum as number;
    }
  }
}

/** The same width as in layout.css, below which the two panes take turns. */
const sideBySide = matchMedia("(min-width: 900px)");
sideBySide.addEventListener("change", changed);

function isInView(): boolean {
  return sideBySide.matches || document.body.dataset.pane === "inspector";
}
