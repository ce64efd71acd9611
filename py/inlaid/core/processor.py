"""The pipeline: options, messages, headers, plans, layout, pixels, tensors. Both hosts' `Processor` wrap this."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from inlaid.core.builtin_graphs import BuiltinGraphs
from inlaid.core.cache import Cache
from inlaid.core.family.family import Family
from inlaid.core.folder import Folder
from inlaid.core.media.items import Item, Planner
from inlaid.core.options import Limits, Loading
from inlaid.core.outputs import collate
from inlaid.core.outputs.collate import Prepared
from inlaid.core.outputs.inputs import Inputs
from inlaid.core.outputs.labels import training_tensors
from inlaid.core.pixels.pipeline import PixelPipeline
from inlaid.core.progress import Progress
from inlaid.core.request.call import Call
from inlaid.core.request.parts import Source
from inlaid.core.request.raw_prompt import read_raw
from inlaid.core.request.truncation import Truncation
from inlaid.core.text.chat import Conversation
from inlaid.core.text.layout import Layout, Prompt
from inlaid.core.text.template import Template
from inlaid.core.text.tokenizer import Tokenizer
from inlaid.core.validation import Count, conform, refuse_unknown, show
from inlaid.errors import InlaidError, InputError
from inlaid.prompt.identifiers import digest

Options = Mapping[str, Any]


class Processor:
    tokenizer: Tokenizer

    def __init__(self, folder: Folder, kind: type[Family], loading: Loading) -> None:
        self.folder, self.host = folder, folder.host
        refuse_unknown(loading.limits, Limits.names(), "limit")
        self.limits = Limits().updated(loading.limits, "limits.")
        self.cache = Cache(loading.cache_bytes)
        self.graphs = BuiltinGraphs(self.host)
        self.pixels = PixelPipeline(self.graphs)
        try:
            self.family = kind().updated(kind.read(folder), "its setting ")
            self.video = self.family.updated(kind.read_video(folder), "its video setting ")
        except InputError as error:
            raise folder.error("unsupported_setting", error.message) from None
        refuse_unknown(self.limits.per_modality, self.family.tags, "modality in limits.per_modality:")

        text = folder.text_config
        stated = text.get("max_position_embeddings") or folder.tokenizer.get("model_max_length") or 0
        self.context: int | None = int(stated) if 0 < stated < 1e9 else None
        self.hidden_size: int | None = text.get("hidden_size")
        # Not the folder's name or address, which differ from one runtime to the next.
        self.model_id = digest((kind.__name__, folder.config.get("model_type"), self.hidden_size, self.family.values()))
        self._templates: dict[str, Template] = {}

    @classmethod
    async def load(cls, folder: Folder, kind: type[Family], loading: Loading) -> Self:
        processor = cls(folder, kind, loading)
        processor.tokenizer = await Tokenizer.load(folder, processor.family)
        if "default" in kind.templates(folder):
            await processor.template("default")
        return processor

    async def process(self, messages: Any, options: Options, progress: Progress) -> Inputs:
        call, prompts = await self.prepare([messages], options, progress)
        inputs = await self.finish(call, prompts, progress)
        inputs.dropped = list(prompts[0].dropped)
        return inputs

    async def batch(self, conversations: Any, options: Options, progress: Progress) -> Inputs:
        if not isinstance(conversations, list | tuple) or not conversations:
            raise InputError("invalid_message", f"a batch must be a list of conversations, not {show(conversations)}")
        call, prompts = await self.prepare(conversations, options, progress)
        inputs = await self.finish(call, prompts, progress)
        inputs.dropped = [list(prompt.dropped) for prompt in prompts]
        return inputs

    async def count(self, messages: Any, options: Options, progress: Progress) -> int:
        _, (prompt,) = await self.prepare([messages], options, progress, counting=True)
        return len(prompt.row.ids)

    async def apply(self, prompt: Any, items: Any, options: Options, progress: Progress) -> Inputs:
        call = self.call({name: value for name, value in options.items() if name != "uuids"})
        rows = read_raw(prompt, items, options.get("uuids"), call.family, self.tokenizer, self.limits)
        for text, _ in rows:
            await self._check_overflow(call, text, call.request.max_length or self.context)
        planned = await self.plan(call, [sources for _, sources in rows], progress)
        prompts = [await self._lay_out(call, row[0], own, progress) for row, own in zip(rows, planned, strict=True)]
        prompts = await self._answered(call, prompts)
        if prompt is not None:
            for prepared in prompts:
                self.check_length(call, prepared)
        inputs = await self.finish(call, prompts, progress)
        if prompt is None:
            inputs.tensors = {
                name: value for name, value in inputs.items() if name not in ("input_ids", "attention_mask")
            }
        return inputs

    async def decode(self, ids: Any, skip_special_tokens: bool) -> str:
        ids = conform(ids, Sequence[int], "ids")
        hidden = self.tokenizer.special if skip_special_tokens else ()
        return await self.tokenizer.decode([n for n in ids if n not in hidden and 0 <= n < self.tokenizer.size])

    def parse(self, text: Any, task: Any, size: Any) -> Mapping[str, Any]:
        size = conform(size, tuple[Count, Count] | None, "size, the picture's width and height,")
        return self.family.parse(conform(text, str, "text"), conform(task, str, "task"), size)

    def call(self, options: Options, template: Template | None = None) -> Call:
        return Call(self.family, self.video, self.cache, options, template)

    async def prepare(
        self,
        conversations: Sequence[Any],
        options: Options,
        progress: Progress,
        counting: bool = False,
        reserve: int = 0,
    ) -> tuple[Call, list[Prepared]]:
        """Everything up to the pixels. Truncation leaves `reserve` tokens free, if dropping turns can."""
        with progress.stage("template"):
            template = await self.template(conform(options.get("chat_template"), str | None, "chat_template"))
            call = self.call(options, template)
            if call.chat.images is not None and len(conversations) > 1:
                raise InputError("invalid_option", "in a batch, images go in the messages and not in an option")
            chats = [Conversation(given, template, call, self.tokenizer) for given in conversations]
        limit = call.request.max_length or self.context
        if call.chat.truncation and limit:
            room = min(limit, self.context - reserve) if self.context and reserve < self.context else limit
            dropped, planned = await self._truncate(call, chats, room, not counting, progress)
        else:
            dropped, planned = [[] for _ in chats], None
        texts = [
            await self._render(call, *row, None if counting else limit, progress)
            for row in zip(chats, dropped, strict=True)
        ]
        if planned is None:
            sources = [[source for message in chat.messages for source in message.sources] for chat in chats]
            planned = await self.plan(call, sources, progress, hashing=not counting)
        prompts = [
            (await self._lay_out(call, text, items, progress))._replace(dropped=gone)
            for text, items, gone in zip(texts, planned, dropped, strict=True)
        ]
        prompts = await self._answered(call, prompts, [chat.reply_apart() for chat in chats])
        if not counting:
            for prompt in prompts:
                self.check_length(call, prompt)
        return call, prompts

    async def plan(
        self, call: Call, rows: Sequence[Sequence[Source]], progress: Progress, hashing: bool = True
    ) -> list[list[Item]]:
        self._check_counts(rows)
        planned = [call.items(sources) for sources in rows]
        items = [item for row in planned for item in row]
        planner = Planner(self.host, self.limits, call.request, self.hidden_size)
        with progress.stage("read"):
            await planner.open(items, hashing)
        with progress.stage("plan"):
            planner.plan(items)
        return planned

    async def finish(self, call: Call, prompts: Sequence[Prepared], progress: Progress) -> Inputs:
        items = [item for prompt in prompts for item in prompt.items]
        inputs, parts = Inputs(), [dict(item.plan.fields) for item in items]
        with progress.stage("tensors"):
            side = self.folder.tokenizer.get("padding_side", call.family.usual_padding)
            left = (call.request.padding_side or call.family.padding or side) == "left"
            batch = collate.pad(prompts, self.tokenizer.pad_id, left, collate.padded_length(call.request, prompts))
            outputs = {"input_ids": batch.input_ids, "attention_mask": batch.attention_mask}
            described = {**outputs, **call.family.tensors(batch), **training_tensors(call.chat, batch, prompts)}
        if call.request.pixels:
            inputs.tensors = await collate.make_tensors(described, items, self.pixels, parts, progress)
        else:
            inputs.tensors = {name: output for name, output in described.items() if isinstance(output, np.ndarray)}

        for item, placed, own in zip(items, batch.items, parts, strict=True):
            if item.embeds is not None:
                own[f"{placed.modality}_embeds"] = item.embeds
            inputs.placeholders.setdefault(placed.modality, []).append(placed.span)
            inputs.rows.setdefault(placed.modality, []).append(placed.row)
            inputs.hashes.setdefault(placed.modality, []).append(
                item.identifier(self.model_id, call.item_options(item))
            )
            inputs.cached.setdefault(placed.modality, []).append(item.cached)
            inputs.parts.setdefault(placed.modality, []).append(own)
        inputs.prompts = [p.restore(p.content) if isinstance(p.content, str) else None for p, *_ in prompts]
        inputs.decoder_input_ids = await self.decoder_ids(call, prompts)
        inputs.stop, inputs.timings = list(call.family.stop), progress.timings
        return inputs

    async def template(self, name: str | None) -> Template:
        name = name or "default"
        if name not in self._templates:
            sources = self.family.templates(self.folder)
            source = sources.get(name)
            path = f"additional_chat_templates/{name}.jinja"
            if (
                source is None
                and name.replace("-", "_").isidentifier()
                and (file := (await self.folder.files([path]))[0])
            ):
                source = await self.folder.text(path, file)
            if source is None and name == "default":
                raise InlaidError("model_file_missing", f"{self.folder.name} has no chat template: use `apply`")
            if source is None:
                known = ", ".join(sorted({"default", *sources}))
                raise InputError("invalid_option", f"there is no chat template {show(name)}; the model has: {known}")
            self._templates[name] = Template(source)
        return self._templates[name]

    def _check_counts(self, rows: Sequence[Sequence[Source]]) -> None:
        total = sum(map(len, rows))
        self.limits.check("items", total, f"the request has {total:,} items")
        for sources in rows:
            for modality, count in Counter(source.modality for source in sources).items():
                self._check_count(modality, count)

    def _check_count(self, modality: str, count: int) -> None:
        most, allowed = self.family.most.get(modality, count), self.limits.per_modality.get(modality, count)
        if count > min(most, allowed):
            advice = "" if count > most else "; limits.per_modality sets it"
            message = f"the prompt has {count} {modality} item(s), above the limit of {min(most, allowed)}{advice}"
            raise InputError("limit", message, {"limit": "per_modality", "allowed": min(most, allowed), "found": count})

    def check_length(self, call: Call, prompt: Prepared) -> None:
        length, limit = len(prompt.row.ids), call.request.max_length or self.context
        if limit and length > limit:
            raise _too_long(call, prompt.prompt, length, limit)

    async def _check_overflow(self, call: Call, prompt: Prompt, limit: int | None) -> None:
        if limit and (least := await self._layout(call).overflow(prompt, limit)):
            raise _too_long(call, prompt, least, limit, "at least ")

    def _layout(self, call: Call) -> Layout:
        return Layout(self.tokenizer, call.family, call.cache)

    async def _render(
        self, call: Call, chat: Conversation, dropped: Sequence[int], limit: int | None, progress: Progress
    ) -> Prompt:
        with progress.stage("template"):
            size, messages = chat.characters(dropped), chat.kept(dropped)
            self.limits.check("prompt_characters", size, f"the messages have {size:,} characters")
            prompt = chat.prompt(messages)
            await self._check_overflow(call, prompt, limit)
            chat.check_coverage(messages)
            return chat.with_replies(prompt, messages, self._end_tokens()) if call.chat.finds_replies else prompt

    async def _lay_out(self, call: Call, prompt: Prompt, items: list[Item], progress: Progress) -> Prepared:
        with progress.stage("layout"):
            plans = [(item.source.modality, item.plan) for item in items]
            return Prepared(prompt, await self._layout(call).row(prompt, plans, call.request.add_special_tokens), items)

    def _end_tokens(self) -> list[int]:
        stated = self.family.read_generation(self.folder).get("eos_token_id")
        ends = [*(stated if isinstance(stated, list) else [stated]), self.tokenizer.named_id("eos_token")]
        return [token for token in ends if token is not None]

    async def _answered(
        self, call: Call, prompts: list[Prepared], replies: Sequence[Prompt | None] = ()
    ) -> list[Prepared]:
        """The prompts with the replies that come apart from them: from the messages, or from the family's options."""
        answers: Sequence[str | Prompt | None] = replies
        if (given := call.family.answers(len(prompts))) is not None:
            if any(replies):
                raise InputError("invalid_option", "a reply to train on is given both as a message and as an option")
            answers = [text if own.prompt.chat else Prompt(text) for text, own in zip(given, prompts, strict=True)]
        size = sum(len(answer.content if isinstance(answer, Prompt) else answer or "") for answer in answers)
        self.limits.check("prompt_characters", size, f"the answers have {size:,} characters")
        layout, tokenizer = self._layout(call), self.tokenizer
        for number, (prepared, answer) in enumerate(zip(prompts, answers, strict=False)):
            if isinstance(answer, Prompt) and call.family.decoder_prompt(prepared.prompt.content) is not None:
                target = [*tokenizer.prefix, *await layout.plain(answer), *tokenizer.suffix]
                prompts[number] = prepared._replace(target=target)
            elif answer is not None:
                prompts[number] = prepared._replace(row=await layout.answered(prepared.row, answer))
        return prompts

    async def _truncate(
        self, call: Call, chats: Sequence[Conversation], room: int, hashing: bool, progress: Progress
    ) -> tuple[list[list[int]], list[list[Item]]]:
        """Each conversation's dropped messages, and the planned items of its others."""
        planner = Planner(self.host, self.limits, call.request, self.hidden_size)
        truncation = Truncation(call, chats, planner, room, hashing, progress)
        fitted = [await truncation.fit(chat, self._layout(call)) for chat in chats]
        self._check_counts([[item.source for item in items] for _, items in fitted])
        with progress.stage("plan"):  # once more, for the limits on all the items together
            planner.plan([item for _, items in fitted for item in items])
        return [dropped for dropped, _ in fitted], [items for _, items in fitted]

    async def decoder_ids(self, call: Call, prompts: Sequence[Prepared]) -> list[list[int]] | None:
        rows = []
        for prompt, *_ in prompts:
            content = call.family.decoder_prompt(prompt.content)
            if content is None:
                return None
            rows.append(await self._layout(call).plain(prompt._replace(content=content)))
        return rows


def _too_long(call: Call, prompt: Prompt, length: int, limit: int, bound: str = "") -> InputError:
    advice = "" if call.chat.truncation or not prompt.chat else ", or let `truncation` drop old turns"
    message = f"the prompt has {bound}{length} tokens, and max_length is {limit}: shorten it, lower max_image_tokens"
    return InputError("too_long", message + advice, {"length": length, "max_length": limit})
