"""Probabilities, biases, and the keys of a generation config."""

from itertools import pairwise

import numpy as np
import pytest
from transformers import GenerationConfig

from inlaid import InlaidError, Model
from inlaid.core.reply.generation_config import UNSUPPORTED
from inlaid.core.reply.options import Sampling
from support import families, vocabularies
from support.completions import Writer
from support.conversations import assistant, refusal, user, variant
from support.scripted import say, scripted_model

# Keys that bear only on beams or an assistant model, on speed, on what else is returned, or on the prompt.
HARMLESS = """
    early_stopping length_penalty diversity_penalty num_beam_groups low_memory use_mtp speculation_type is_assistant
    num_assistant_tokens num_assistant_tokens_schedule assistant_confidence_threshold assistant_early_exit
    assistant_lookbehind assistant_ensemble_weight target_lookbehind prompt_lookup_num_tokens max_matching_ngram_size
    use_cache cache_implementation cache_config max_cache_len compile_config disable_compile prefill_chunk_size
    continuous_batching_config renormalize_logits remove_invalid_values output_attentions output_hidden_states
    output_scores output_logits return_dict_in_generate pad_token_id bos_token_id decoder_start_token_id
    transformers_version
"""


@pytest.fixture(scope="module")
def writer(tiny_checkpoint):
    return Writer(tiny_checkpoint)


@pytest.fixture
def configured(tiny_checkpoint, tmp_path_factory):
    return lambda **keys: Writer(variant(tiny_checkpoint, tmp_path_factory.mktemp("c") / "m", generation_config=keys))


def counting(writer):
    """Logits that prefer lower ids."""
    return lambda _: -np.arange(writer.tokenizer.size, dtype=np.float32)


def test_every_key_of_transformers_generation_config_is_accounted_for():
    known = {*Sampling.names(), *UNSUPPORTED, *HARMLESS.split(), "eos_token_id", "max_length", "stop_strings"}
    assert {name for name in vars(GenerationConfig()) if name[0] != "_"} <= known


@pytest.mark.parametrize("name", UNSUPPORTED)
def test_a_key_that_is_not_honoured_is_refused_by_name(configured, name):
    with pytest.raises(InlaidError, match=name) as caught:
        configured(**{name: 2})
    assert caught.value.code == "unsupported_setting"


def test_transformers_own_defaults_change_nothing(configured):
    writer = configured(**GenerationConfig._get_default_generation_params())
    reply = writer.write(counting(writer))
    assert (reply.token_ids, reply.notes) == ([0] * 512, [])


def test_lengths_and_stop_strings_of_the_config(configured):
    writer = configured(max_length=40)
    assert len(writer.write(counting(writer)).token_ids) == 40 - len(writer.prompt)
    assert len(writer.write(counting(writer), max_new_tokens=50).token_ids) == 50
    assert "max_length" in refusal("too_long", writer.start, [user("x" * 40)]).message
    writer = configured(stop_strings=["!!!"])
    assert writer.write(counting(writer)).token_ids == [0] * 3


def test_forced_first_and_last_tokens(configured):
    writer = configured(forced_bos_token_id=264, forced_eos_token_id=265, skip_special_tokens=False)
    reply = writer.write(counting(writer), prompt=[265], max_new_tokens=4)
    assert (reply.token_ids, reply.text, reply.finish_reason) == ([264, 0, 0, 265], "!!", "length")
    assert writer.write(counting(writer), prompt=[265], choices=["ab"]).text == "ab"
    assert writer.write(counting(writer), max_new_tokens=2).token_ids == [0, 265]


def test_an_older_checkpoints_defaults_are_in_its_text_config(tmp_path):
    older = {"text_config": {"no_repeat_ngram_size": 1, "num_beams": 3}}
    writer = Writer(families.build("florence2", tmp_path / "model", config=older))
    reply = writer.write(counting(writer), prompt=[1], max_new_tokens=3)
    assert reply.token_ids == [0, 2, 3] and "3 beams" in reply.notes[0]
    assert not writer.write(counting(writer), max_new_tokens=1, num_beams=1).notes


def test_a_family_whose_tags_are_its_answer_keeps_them(tmp_path):
    docling = {"added_tokens_decoder": {"1600": {"content": "<doctag>", "special": True}}}
    for name, tag, changes in (("florence2", "<loc_1>", {}), ("idefics3", "<doctag>", {"tokenizer_config": docling})):
        writer = Writer(families.build(name, tmp_path / name, **changes))
        ids = [writer.tokenizer.added[tag]["id"]]
        assert (writer.recite(ids).text, writer.recite(ids, skip_special_tokens=True).text) == (tag, "")


@pytest.mark.parametrize("name", families.SUBJECTS)
def test_each_familys_config_is_accepted_and_its_turn_ends(name, tmp_path):
    writer = Writer(families.build(name, tmp_path / "model"))
    ends = {writer.tokenizer.spelling.get(token) for token in writer.start()._sampler.ends}
    closing = {"gemma3": "<end_of_turn>", "gemma4": "<turn|>", "kimi": "<|im_end|>", "janus": "<|User|>"}
    expected = closing.get(families.SUBJECTS[name].family)
    assert ends and (expected in ends or expected not in writer.tokenizer.control)
    assert not ends & {"<|im_start|>", "<start_of_turn>", "<|turn>", "<s>", "<image>"}


def test_logprobs_come_from_the_logits_as_the_model_gave_them(writer):
    given = np.random.default_rng(0).normal(0, 4, (6, writer.tokenizer.size)).astype(np.float16)
    given[:, 9] = -np.inf
    exact = given - np.log(np.exp(given.astype(np.float64)).sum(axis=1, keepdims=True))
    options = {"temperature": 3, "seed": 0, "logit_bias": {"7": 100}, "frequency_penalty": 2, "max_new_tokens": 6}
    reply = writer.write(lambda ids: given[len(ids)], top_logprobs=3, **options)
    assert reply.token_ids == [7] * 6 and reply.logprobs == [event.logprob for event in writer.events]
    for row, one in zip(exact, reply.logprobs, strict=True):
        assert (one.id, one.token, one.bytes, one.logprob) == (7, "(", [40], pytest.approx(row[7], abs=1e-5))
        assert [top.id for top in one.top] == np.argsort(-row, kind="stable")[:3].tolist()
        assert [top.logprob for top in one.top] == pytest.approx(np.sort(row)[:-4:-1], abs=1e-5)
    assert writer.write(lambda _: given[0], choices=["*"], logprobs=True).logprobs[-1].logprob == -9999
    assert writer.write(lambda _: given[0], max_new_tokens=1).logprobs is None


@pytest.mark.parametrize(
    "options",
    [
        {"logit_bias": {"word": 1}},
        {"logit_bias": {10**6: 1}},
        {"logit_bias": {-1: 1}},
        {"logit_bias": {1: 101}},
        {"top_logprobs": 21},
        {"bad_words_ids": [[]]},
        {"num_beams": 2},
        {"reasoning_effort": "high"},
        {"suppress_tokens": list(range(400))},
    ],
    ids=lambda options: repr(options)[:40],
)
def test_a_bad_option_is_refused(writer, options):
    refusal("invalid_option", writer.write, counting(writer), **options)


@pytest.fixture(scope="module")
def pieces_folder(tmp_path_factory):
    """A scripted model with byte tokens, whose config names a base model's end token and not the template's."""
    vocabulary = vocabularies.sentencepiece(prepend="first")
    return scripted_model(tmp_path_factory.mktemp("scripted") / "model", tokenizer=vocabulary, special=["<|mark|>"])


def test_every_word_reaches_the_reply_in_every_runtime(runtime, pieces_folder):
    model = runtime.model(pieces_folder)

    def reply(text, **options):
        return model.generate([user(say(text))], **options)

    messages = [user(say("Yay 🎉🚀 é")), assistant("Yay 🎉")]
    continued = model.generate(messages, continue_final_message=True, logprobs=True)
    assert continued.text == "🚀 é"
    spelled = [one["bytes"] if isinstance(one, dict) else one.bytes for one in continued.logprobs]
    assert b"".join(map(bytes, spelled)) == "🚀 é<end_of_utterance>".encode()
    assert reply("a<|mark|>b").text == "ab"
    assert reply("a<|mark|>b", skip_special_tokens=False).text == "a<|mark|>b"
    assert reply("a<|mark|>b", stop="<|mark|>").text == "a"
    assert reply("Done<|im_end|>\nMore").text == "Done"
    assert len(reply("q." * 40, stop=".", min_new_tokens=50).token_ids) == 52


def test_the_config_shapes_the_reply_in_every_runtime(runtime, tiny_folder, tmp_path):
    def tokens(model, **options):
        return model.generate([user("Hi")], max_new_tokens=40, min_new_tokens=40, **options)

    native = Model.from_pretrained(tiny_folder, dtype="fp32")
    plain = tokens(native).token_ids
    keys = {"no_repeat_ngram_size": 2, "suppress_tokens": plain[:1], "bad_words_ids": [plain[1:2]], "num_beams": 4}
    model = runtime.model(variant(tiny_folder, tmp_path / "model", generation_config=keys), dtype="fp32")
    reply = tokens(model, logit_bias={"40": 30})
    ids = reply.token_ids
    assert ids == tokens(native, **keys | {"num_beams": 1}, logit_bias={40: 30}).token_ids
    assert ids[0] == 40 and not {*plain[:2]} & {*ids} and len({*pairwise(ids)}) == 39
    assert "4 beams" in reply.notes[0]
    with pytest.raises(InlaidError, match="penalty_alpha"):
        runtime.model(variant(tiny_folder, tmp_path / "other", generation_config={"penalty_alpha": 0.6}))
