"""What is computed once, and whom it is shared with."""

import secrets

import pytest

from inlaid import Model
from server.harness import ask, picture, refusal, serving

SALT, OTHER_SALT = secrets.token_urlsafe(16), secrets.token_urlsafe(16)


def as_holder(key):
    return {"headers": {"authorization": f"Bearer {key}"}}


def named(uuid):
    return ask({"type": "image_url", "image_url": None, "uuid": uuid})


def work(response):
    """Tiles encoded, and tokens taken from the cache."""
    body = response.json()
    return body["inlaid"]["encoded_tiles"], body["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_three_turns_encode_each_picture_once(client, direct):
    salt, messages, earlier = secrets.token_hex(), [], 0
    for turn, tiles in [(ask(picture(1)), 5), (ask(text="And?"), 0), (ask(picture(2)), 5)]:
        messages += turn
        response, reply = client.chat(messages, cache_salt=salt), direct.generate(messages, max_new_tokens=8)
        assert response.json()["inlaid"]["token_ids"] == reply.token_ids
        assert work(response)[0] == tiles and work(response)[1] >= earlier
        messages.append({"role": "assistant", "content": reply.text})
        earlier = reply.prompt_tokens


@pytest.mark.parametrize(
    ("keys", "owner", "stranger"),
    [
        ([], {"cache_salt": SALT}, {"cache_salt": OTHER_SALT}),
        ([], {"cache_salt": SALT}, {}),
        ([], {"cache_salt": SALT}, as_holder(SALT)),
        (["a", "b"], as_holder("a") | {"cache_salt": SALT}, as_holder("b") | {"cache_salt": SALT}),
        (["a"], as_holder("a") | {"cache_salt": SALT}, as_holder("a")),
    ],
    ids=["salts", "no salt", "salt as a key", "keys with one salt", "one key"],
)
def test_a_stranger_reaches_nothing_of_anothers(served_folder, keys, owner, stranger):
    with serving(Model.from_pretrained(served_folder), api_keys=keys) as client:
        first = client.chat(ask(picture(1, uuid="photo")), **owner)
        assert refusal(client.chat(named("photo"), **stranger)) == (400, "uuid_miss")
        assert work(client.chat(ask(picture(1)), **stranger)) == (5, 0)
        assert client.chat(ask(picture(2, uuid="photo")), **stranger).json()["choices"] != first.json()["choices"]
        again = client.chat(named("photo"), **owner)
        assert again.json()["choices"] == first.json()["choices"]
        assert work(again) == (0, first.json()["usage"]["prompt_tokens"] - 1)


@pytest.mark.parametrize("nobody", [{}, as_holder("EMPTY")], ids=["no key", "a key that the server did not ask for"])
def test_a_request_without_a_secret_shares_nothing_and_keeps_nothing(served_folder, nobody):
    model = Model.from_pretrained(served_folder, cache_bytes=300_000, kv_cache_bytes=100_000)
    with serving(model) as client:
        owned = client.chat(ask(picture(1)), cache_salt=SALT).json()["usage"]["prompt_tokens"]
        size = model.processor.cache_size
        for _ in range(8):
            assert work(client.chat(ask(picture(2, uuid="photo")), **nobody)) == (5, 0)
        assert refusal(client.chat(named("photo"), **nobody)) == (400, "uuid_miss")
        assert model.processor.cache_size == size
        assert work(client.chat(ask(picture(1)), cache_salt=SALT)) == (0, owned - 1)


def test_users_who_share_a_key_do_not_share_uuids(served, direct):
    with serving(served, api_keys=["team"]) as client:
        client.headers["authorization"] = "Bearer team"
        for seed in (1, 2):
            client.chat(ask(picture(seed, uuid="photo-1"))).raise_for_status()
        response = client.chat(named("photo-1"))
        assert refusal(response) == (400, "uuid_miss") and "cache_salt" in response.json()["error"]["message"]
        assert refusal(client.post("/v1/features", json={"images": [{"uuid": "photo-1"}]})) == (400, "uuid_miss")
        assert work(client.chat(ask(picture(1))))[0] == 0  # Content is still known by its hash.
        twice = ask(picture(1, uuid="a"), *named("a")[0]["content"][:1])
        assert client.chat(twice).json()["inlaid"]["token_ids"] == direct.generate(twice, max_new_tokens=8).token_ids


def test_without_a_secret_only_a_whole_exchange_is_reused(served_folder, direct):
    letters = {"regex": "[a-f]{6}"}
    question = ask(picture(1), text="The secret is 12345")

    def follow_up(first, text):
        return [*first, {"role": "assistant", "content": text}, *ask(text="And?")]

    with serving(Model.from_pretrained(served_folder), reuse_exchanges=True) as client:
        first = client.chat(question, **letters).json()
        text = first["choices"][0]["message"]["content"]
        guesses = [
            question,
            ask(picture(1), text="The secret is 12346"),
            follow_up(question, text[:-1]),
            follow_up(question, text[:-1] + "z"),
            follow_up(ask(picture(2), text="The secret is 12345"), text),
        ]
        for guess in guesses:
            assert work(client.chat(guess)) == (5, 0)
            assert work(client.chat(question, **letters)) == (5, 0)  # A guess may have taken the exchange's place.
        assert work(client.chat(follow_up(question, text), cache_salt=SALT)) == (5, 0)
        response, expected = (
            client.chat(follow_up(question, text)),
            direct.generate(follow_up(question, text), max_new_tokens=8),
        )
        assert work(response)[0] == 0 and work(response)[1] >= first["usage"]["prompt_tokens"]
        assert response.json()["inlaid"]["token_ids"] == expected.token_ids
        assert client.post("/v1/features", json={"images": [picture(1, uuid="photo")]}).status_code == 200
        assert refusal(client.chat(named("photo"))) == (400, "uuid_miss")


def test_content_wins_over_a_uuid_that_was_used_before(client, direct):
    salt = secrets.token_hex()
    for seed in (1, 2):
        expected = direct.generate(ask(picture(seed)), max_new_tokens=8).token_ids
        for messages in (ask(picture(seed, uuid="a")), named("a")):
            assert client.chat(messages, cache_salt=salt).json()["inlaid"]["token_ids"] == expected


def test_keys_share_no_work(served_folder):
    with serving(Model.from_pretrained(served_folder), api_keys=["a", "b"]) as client:
        assert [work(client.chat(ask(picture(1)), **as_holder(key)))[0] for key in "aba"] == [5, 5, 0]


def test_a_miss_names_what_to_send_again(client):
    details = client.chat(named("lost"), cache_salt=SALT).json()["error"]["details"]
    assert details == {"missing": [{"modality": "image", "uuid": "lost", "at": "messages[0].content[0]"}]}


def test_features_serve_a_later_chat(client):
    salt = secrets.token_hex()
    client.post("/v1/features", json={"images": [picture(1, uuid="early")], "cache_salt": salt}).raise_for_status()
    assert work(client.chat(named("early"), cache_salt=salt)) == (0, 0)


@pytest.mark.parametrize("salt", ["", "alice", "x" * 21])
def test_a_salt_must_be_long_enough_to_be_a_secret(client, salt):
    assert refusal(client.chat(ask(), cache_salt=salt)) == (400, "invalid_option")


def test_the_kv_budget_drops_the_oldest_chat(served_folder):
    with serving(Model.from_pretrained(served_folder, kv_cache_bytes=100_000)) as client:
        salts = [secrets.token_hex() for _ in range(4)]
        for salt in salts:
            client.chat(ask(picture(1)), cache_salt=salt)
        newest, oldest = (work(client.chat(ask(picture(1)), cache_salt=salt))[1] for salt in (salts[-1], salts[0]))
        assert newest > 0 and oldest == 0
