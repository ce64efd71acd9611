"""Biases, penalties, bans and cut-offs, against the logits processors that transformers builds from the same config."""

import random
from types import SimpleNamespace

import numpy as np
import pytest

from inlaid.core.reply.options import Sampling
from inlaid.core.reply.sampling import Sampler

pytestmark = pytest.mark.parity

SIZE, END = 12, 11


def random_config(draw):
    def tokens(most):
        return draw.choices(range(1, SIZE), k=draw.randint(1, most))

    settings = {
        "repetition_penalty": draw.choice([0.7, 1.3]),
        "no_repeat_ngram_size": draw.randint(2, 4),
        "bad_words_ids": [tokens(3), tokens(2), [END], [3, 4]],
        "sequence_bias": [[ids, draw.uniform(-3, 3)] for ids in ([1], [2, 1], [*tokens(2), 5])],
        "suppress_tokens": tokens(2),
        "begin_suppress_tokens": tokens(2),
        draw.choice(["min_new_tokens", "min_length"]): draw.randint(1, 9),
        "forced_bos_token_id": 0,
        "temperature": draw.uniform(0.3, 2),
        "top_k": draw.randint(1, 14),
        "top_p": draw.uniform(0.3, 1),
        "min_p": draw.uniform(0, 0.3),
        "typical_p": draw.uniform(0.2, 0.99),
        "epsilon_cutoff": draw.uniform(0.01, 0.3),
        "eta_cutoff": draw.uniform(0.01, 0.5),
    }
    return {"do_sample": True, "top_k": 0} | {name: value for name, value in settings.items() if draw.random() < 0.4}


def processors(settings, length):
    import torch
    from transformers import GenerationConfig, GenerationMixin

    config = GenerationConfig(**settings)
    config._eos_token_tensor = torch.tensor([END])
    model = SimpleNamespace(
        config=SimpleNamespace(is_encoder_decoder=False), _merge_criteria_processor_list=lambda a, _: a
    )
    return GenerationMixin._get_logits_processor(model, config, length, device="cpu")


def test_the_next_tokens_distribution_is_transformers():
    import torch

    draw, noise = random.Random(0), np.random.default_rng(0)
    for _ in range(400):
        settings, ids = random_config(draw), draw.choices(range(6), k=draw.choice([1, 4, 7]))
        ours, theirs = Sampler(Sampling().updated(settings), np.array(ids), {END}), processors(settings, len(ids))
        for step in range(12):
            logits = noise.normal(0, 2, SIZE).astype(np.float32)
            expected = theirs(torch.tensor([ids]), torch.tensor(logits[None])).softmax(-1)[0].numpy()
            found = np.zeros(SIZE)
            if step == 0 and ours.first_token is not None:
                found[ours.first_token] = 1
            else:
                tokens, weights = ours.candidates(ours.scores(logits))
                found[tokens] = weights / weights.sum()
            np.testing.assert_allclose(found, expected, atol=1e-5, err_msg=f"{settings} {ids}")
            ids.append(draw.randrange(6))
            ours.add(ids[-1])
