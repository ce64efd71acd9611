"""The real model, in every runtime."""

from support.paths import PHOTOS


def test_it_says_what_is_in_the_photo_and_remembers_it(runtime, real_model_folder):
    model = runtime.model(real_model_folder)
    assert set(model.dtypes.values()) == {"int8"}
    messages = [{"role": "user", "content": [{"type": "image", "image": PHOTOS / "coffee.png"}, "What is this?"]}]
    first = model.generate(messages, max_image_tokens=64, max_new_tokens=20)
    assert "coffee" in first.text.lower()
    assert (first.encoded_tiles, first.cached_tokens) == (1, 0)

    messages += [
        {"role": "assistant", "content": first.text},
        {"role": "user", "content": "What colour is the saucer?"},
    ]
    second = model.generate(messages, max_image_tokens=64, max_new_tokens=20)
    assert "red" in second.text.lower() or "brown" in second.text.lower()
    assert second.encoded_tiles == 0
    assert second.cached_tokens == first.prompt_tokens + len(first.token_ids) - 1
