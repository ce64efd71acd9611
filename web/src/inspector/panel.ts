/** "What the model sees": keeps one `processor.inspect` in step with the chat. */

import type { ChatOptions, InputError, Inspection, Processor } from "inlaid";
import { codeOf, explain } from "../advice";
import { byId, h, setText } from "../dom";
import { fetchSample, SAMPLES } from "../samples";
import { changed, onChange } from "../state/changes";
import type { Chat } from "../state/chat";
import { Picture } from "../state/picture";
import type { Answer, Question } from "../state/turn";
import { picturesView } from "./pictures";
import { type Subject, subjectOf } from "./subject";
import { answerTimings, inputTimings } from "./timings";
import { tensorsView, tokensView } from "./tokens";

const TYPING_PAUSE_MS = 400;
const SUBJECTS = {
  example: "An example, until you add a picture.",
  draft: "The prompt that you are writing.",
  sent: "The last prompt that you sent.",
};

export class Inspector {
  readonly #fullDetail = byId<HTMLInputElement>("full-detail");
  readonly #answerSlot = h("div");
  #model: string;
  #example: Question | undefined;
  #shown = { pictures: "", text: "" };
  #shownReply: Answer["reply"];
  #controller = new AbortController();
  #timer: ReturnType<typeof setTimeout> | undefined;

  constructor(private readonly chat: Chat) {
    this.#model = chat.device.name;
    this.#fullDetail.addEventListener("change", changed);
    byId("to-other-model").addEventListener("click", () => byId("model-name").focus());
    byId("other-model").addEventListener("submit", (event) => {
      event.preventDefault();
      this.#model = byId<HTMLInputElement>("model-name").value.trim() || chat.device.name;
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

  #follow(): void {
    const { chat } = this;
    clearTimeout(this.#timer);
    const subject = isInView() ? subjectOf(chat, this.#example) : undefined;
    if (!subject) return;
    const full = subject.kind === "example" || this.#fullDetail.checked;
    const budget = full ? undefined : (subject.answer?.budget ?? chat.detail.budget);
    const ours = this.#model === chat.device.name;
    (this.#fullDetail.parentElement as HTMLElement).hidden = subject.kind === "example";
    setText(byId("inspector-note"), SUBJECTS[subject.kind] + (ours ? "" : ` As ${this.#model} would see it.`));
    this.#showReply(ours && !full ? subject.answer?.reply : undefined);

    const wanted = { pictures: JSON.stringify([this.#model, budget, subject.pictureKey]), text: subject.textKey };
    const newPictures = wanted.pictures !== this.#shown.pictures;
    const update = () => {
      this.#shown = wanted;
      const inspecting = this.#inspect(subject, { maxImageTokens: budget });
      // Another model's files may be slow to come, and the chat should not wait for those.
      chat.inspected = ours ? inspecting : Promise.resolve();
    };
    // New words can wait for a pause in the typing and in the model's work, which shares one worker with this.
    if (newPictures) update();
    else if (wanted.text !== this.#shown.text && !chat.working && byId("inspection").ariaBusy !== "true") {
      this.#timer = setTimeout(update, TYPING_PAUSE_MS);
    }
  }

  async #inspect(subject: Subject, options: ChatOptions): Promise<void> {
    this.#controller.abort();
    this.#controller = new AbortController();
    const { signal } = this.#controller;
    const [view, problem] = [byId("inspection"), byId("inspector-problem")];
    view.ariaBusy = "true";
    const contended = this.chat.working || this.chat.device.loading;
    try {
      const inspection = await this.chat.processors.use(this.#model, (processor) =>
        inspect(processor, subject, { ...options, truncation: true, signal }),
      );
      const pictures = subject.pictures.filter((_, index) => !inspection.dropped.includes(index)).flat();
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
      problem.hidden = true;
    } catch (error) {
      if (signal.aborted) return;
      view.replaceChildren();
      [problem.hidden, problem.textContent] = [false, explain(error)];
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
async function inspect(processor: Processor, { messages }: Subject, options: ChatOptions): Promise<Inspection> {
  for (let { maxImageTokens } = options; ; ) {
    try {
      return await processor.inspect(messages, { ...options, maxImageTokens });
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
