"""Constrained replies fit, whatever the logits, and are the same in every runtime."""

import json
import random
import re
from typing import Literal

import numpy as np
import pytest
from pydantic import BaseModel, Field, field_validator
from tokenizers import Tokenizer

from inlaid import InlaidError, Model
from inlaid.core.grammar import replies
from support import vocabularies
from support.completions import Writer
from support.conversations import refusal, user, variant
from support.random_schemas import is_valid, random_schema
from support.scripted import say, scripted_model, token_bytes

ALT = {
    "type": "object",
    "properties": {"description": {"type": "string"}, "has_people": {"type": "boolean"}},
    "required": ["description", "has_people"],
}


def fitting(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}}


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    return Model.from_pretrained(scripted_model(tmp_path_factory.mktemp("scripted") / "model"))


@pytest.fixture(scope="module", params=["byte_level", "sentencepiece"])
def writer(request, tiny_checkpoint, tmp_path_factory):
    folder = variant(tiny_checkpoint, tmp_path_factory.mktemp("words") / "model")
    (folder / "generation_config.json").unlink()
    settings = {"prepend": "always"} if request.param == "sentencepiece" else {}
    marks = ["<|im_start|>", "<end_of_utterance>", "<image>"]
    (folder / "tokenizer.json").write_bytes(getattr(vocabularies, request.param)(marks, **settings))
    return Writer(folder)


def test_random_schemas_and_random_logits_give_only_valid_replies(writer):
    draw, noise, finished = random.Random(1), np.random.default_rng(1), 0
    for seed in range(24):
        schema, _ = random_schema(draw)
        options = draw.choice([{}, {"temperature": 1.5}, {"top_k": 3, "repetition_penalty": 2}, {"min_new_tokens": 99}])
        reply = writer.babble(noise, **fitting(schema), **options, seed=seed, max_new_tokens=300, stop=['"', "1"])
        if reply.finish_reason == "stop":
            assert is_valid(schema, reply.parsed) and reply.parsed == json.loads(reply.text), (schema, reply.text)
            finished += 1
        else:
            assert (reply.finish_reason, reply.parsed, len(reply.token_ids)) == ("length", None, 300)
    assert finished >= 20


@pytest.fixture(scope="module")
def noisy_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("noisy") / "model"
    return scripted_model(folder, tokenizer=vocabularies.byte_level(), noise=np.random.default_rng(0))


def test_every_runtime_writes_the_same_valid_text_from_the_same_logits(runtime, noisy_folder):
    model, native, draw = runtime.model(noisy_folder), Model.from_pretrained(noisy_folder), random.Random(2)
    schemas = [{"properties": {"b": {"const": 1.0}, "7": {"enum": [2.0, 1e30]}}, "required": ["b", "7"]}]
    for seed, schema in enumerate([*schemas, *(random_schema(draw)[0] for _ in range(14))]):
        options = fitting(schema) | {"temperature": seed % 3, "seed": seed, "max_new_tokens": 160}
        ours, theirs = model.generate([user("Hi")], **options), native.generate([user("Hi")], **options)
        assert (ours.text, ours.token_ids, ours.finish_reason) == (theirs.text, theirs.token_ids, theirs.finish_reason)
        assert ours.finish_reason == "length" or is_valid(schema, ours.parsed)

    assert model.generate([user("Hi")], choices=["yes", "no", "ja 😀"]).text in ("yes", "no", "ja 😀")
    assert re.fullmatch(r" \d{2}é", model.generate([user("Hi")], regex=r" \d{2}é").text)
    error = refusal("unsupported_schema", model.generate, [user("Hi")], **fitting({"not": {}}))
    assert error.details == {"keyword": "not"}


def test_a_model_that_keeps_to_the_schema_is_left_alone(scripted):
    value = {"description": 'The "cup" is in the <tool_call> corner.\n😀', "has_people": False}
    for ascii_only in (False, True):
        text = json.dumps(value, ensure_ascii=ascii_only)
        for options in (fitting(ALT), {"response_format": {"type": "json_object"}}):
            reply = scripted.generate([user(say(text))], **options)
            assert (reply.text, reply.parsed, reply.finish_reason, reply.notes) == (text, value, "stop", [])
    free = scripted.generate([user(say("[1"))], response_format={"type": "text"})
    assert (free.text, free.parsed) == ("[1", None)


def test_a_reply_that_the_limit_cuts_has_no_value(scripted):
    messages = [user(say('{"description": "A cup", "has_people": true}'))]
    whole = scripted.generate(messages, **fitting(ALT))
    for limit in (1, 5, len(whole.token_ids) - 1):
        cut = scripted.generate(messages, **fitting(ALT), max_new_tokens=limit)
        assert (cut.finish_reason, cut.parsed, cut.token_ids) == ("length", None, whole.token_ids[:limit])
    assert scripted.generate(messages, **fitting(ALT), max_new_tokens=len(whole.token_ids)).parsed == whole.parsed


def test_a_model_that_wants_to_end_within_a_string_closes_it(scripted):
    assert scripted.generate([user(say('{"description": "A cup'))], **fitting(ALT)).parsed["description"] == "A cup"


def test_a_string_or_list_that_goes_on_for_ever_is_ended_unless_the_schema_limits_it(scripted):
    for schema, text in (({"type": "string"}, '"' + "ha" * 200), ({"items": {"const": 7}}, "[" + "7, " * 200)):
        reply = scripted.generate([user(say(text))], **fitting(schema), max_new_tokens=200)
        assert reply.finish_reason == "stop" and 150 <= len(reply.token_ids) < 160
        assert is_valid(schema, reply.parsed) and "max_new_tokens" in reply.notes[0]
        limited = fitting(schema | {"maxLength": 1000, "maxItems": 1000})
        assert scripted.generate([user(say(text))], **limited, max_new_tokens=200).finish_reason == "length"


def test_forced_tokens_take_one_step_and_logprobs_change_none_of_them(writer):
    schema = {"properties": {"the video in detail, 😀 and more": {"enum": ["yes", "no"]}}, "minProperties": 1}
    logits = np.random.default_rng(0).standard_normal(writer.tokenizer.size, np.float32)
    plain = writer.write(lambda _: logits, **fitting(schema))
    assert writer.steps <= 5 < 12 < len(plain.token_ids)
    scored = writer.write(lambda _: logits, **fitting(schema), logprobs=True)
    assert [one.id for one in scored.logprobs] == plain.token_ids and writer.steps == len(plain.token_ids)


def test_tokens_run_in_one_step_leave_the_decoder_as_single_steps_do(tiny_folder):
    native, options = Model.from_pretrained(tiny_folder, dtype="fp32"), fitting(ALT) | {"max_new_tokens": 60}
    together, singly = (native.generate([user("Hi")], **options, logprobs=logprobs) for logprobs in (False, True))
    assert together.token_ids == singly.token_ids


def test_a_draw_follows_the_models_odds_among_the_choices(writer):
    spelled = token_bytes(Tokenizer.from_file(f"{writer.processor.folder.name}/tokenizer.json"))
    logits = np.full(writer.tokenizer.size, -50, np.float32)
    for text, odds in ((b" ", 1), (b"x", 1), (b"y", 3), (b"z", 6)):
        logits[spelled.index(text)] = np.log(odds)
    texts = [writer.write(lambda _: logits, choices=["x", "y"], temperature=1, seed=n).text for n in range(300)]
    assert set(texts) == {"x", "y"} and 50 < texts.count("x") < 100


def test_a_choice_that_begins_another(scripted):
    for text in ("no", "no way"):
        assert scripted.generate([user(say(text))], choices=["no", "no way"]).text == text


def test_special_tokens_fit_a_pattern_only_where_they_are_shown(scripted):
    messages, options = [user(say("<row_1_col_1>"))], {"regex": r"<row_\d_col_\d>"}
    shown = scripted.generate(messages, **options, skip_special_tokens=False)
    spelled = scripted.generate(messages, **options)
    assert shown.text == spelled.text == "<row_1_col_1>"
    assert not set(spelled.token_ids) & scripted.processor._core.tokenizer.special


def test_a_pydantic_class(scripted):
    class Thing(BaseModel):
        name: str = Field(max_length=20)
        size: Literal["small", "large"] | None = None
        parts: list["Thing"] = []

        @field_validator("name")
        @classmethod
        def is_lower(cls, name):
            assert name.islower()
            return name

    text = '{"name": "cup", "size": null, "parts": [{"name": "handle", "size": "small"}]}'
    reply = scripted.generate([user(say(text))], response_format=Thing)
    assert reply.parsed == Thing(name="cup", parts=[Thing(name="handle", size="small")])
    with pytest.raises(InlaidError) as caught:
        scripted.generate([user(say('{"name": "Cup"}'))], response_format=Thing)
    assert (caught.value.code, caught.value.details) == ("invalid_reply", {"text": '{"name": "Cup"}'})


def test_a_grammar_is_compiled_once_for_each_salt(scripted, monkeypatch):
    compiled, body = [], replies.body
    monkeypatch.setattr(replies, "body", lambda form: compiled.append(form) or body(form))
    for salt in ("", "", "other", "other"):
        scripted.generate([user("Hi")], choices=["compiled", "once"], cache_salt=salt)
    assert len(compiled) == 2


@pytest.mark.parametrize(
    ("code", "options"),
    [
        ("invalid_option", {"choices": []}),
        ("invalid_option", {"choices": ["a", ""]}),
        ("invalid_option", {"choices": "ab"}),
        ("invalid_option", {"choices": ["\ud83d"]}),
        ("invalid_option", {"choices": ["a"], "regex": "a"}),
        ("invalid_option", {"response_format": "json"}),
        ("invalid_option", {"response_format": dict}),
        ("invalid_option", {"response_format": ALT}),
        ("invalid_option", {"response_format": {"type": "json_schema", "json_schema": ALT}}),
        ("invalid_option", {"response_format": {"type": "json_object", "schema": ALT}}),
        ("invalid_option", fitting({"maximum": float("nan")})),
        ("invalid_option", fitting({"const": {1, 2}})),
        ("unsupported_schema", fitting(False)),
        ("unsupported_schema", {"regex": "[]"}),
        ("limit", fitting({"enum": list(range(30_000))})),
        ("limit", {"regex": "(a?){999999}"}),
        ("limit", {"choices": ["a" * 200_000]}),
    ],
    ids=lambda value: repr(value)[:50],
)
def test_a_bad_constraint_is_refused_before_any_picture_is_read(scripted, code, options):
    refusal(code, scripted.generate, [user(b"no picture")], **options)
