"""Many requests at once. Each is held at a known point, so nothing here depends on how fast the machine is."""

import asyncio

import httpx
import pytest

from inlaid.server import Settings
from inlaid.server.app import create_app
from server.harness import CHAT, Brake, ask, events, picture, png, refusal, serving, until

LONG = {"messages": ask(picture(1)), "max_tokens": 200}
WRITING = 100  # a reply that has been asked this often whether to cancel is part of the way through its tokens


def test_chats_advance_together_and_each_gets_its_own_answer(served, direct, background):
    brake, questions = Brake(served, WRITING), [ask(picture(seed)) for seed in range(6)]
    with serving(brake, concurrency=6) as client:
        calls = [background(client.chat, question, max_tokens=120, stream=True) for question in questions]
        until(lambda: brake.held == 6)
        assert client.get("/health").status_code == client.get("/ready").status_code == 200
        assert client.metric("inlaid_running_requests") == 6
        brake.released.set()
        answers = [events(call.result())[-2]["inlaid"]["token_ids"] for call in calls]
    assert answers == [direct.generate(question, max_new_tokens=120).token_ids for question in questions]


def test_text_arrives_before_the_reply_has_ended(served):
    brake = Brake(served, WRITING)
    with serving(brake) as client, client.stream("POST", CHAT, json=LONG | {"stream": True}) as response:
        lines = response.iter_lines()
        assert any('"delta":{"content"' in line for line in lines)
        assert client.metric("inlaid_tokens_total") == 0
        brake.released.set()
        assert "data: [DONE]" in list(lines)


def test_a_full_queue_answers_429_and_then_recovers(served, background):
    brake = Brake(served)
    with serving(brake, concurrency=1, queue=2) as client:
        calls = [background(client.chat, ask()) for _ in range(3)]
        until(lambda: brake.held == 1 and client.metric("inlaid_waiting_requests") == 2)
        response = client.chat(ask(picture(1)))
        assert refusal(response) == (429, "busy") and int(response.headers["retry-after"]) > 0
        assert client.get("/health").status_code == 200 and len(brake.calls) == 1
        brake.released.set()
        assert [call.result().status_code for call in calls] + [client.chat(ask()).status_code] == [200] * 4


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("after", [0, WRITING], ids=["before the first token", "while writing"])
def test_a_disconnect_stops_the_work(served, stream, after):
    brake = Brake(served, after)
    with serving(brake, concurrency=1) as client:
        with client.begin(LONG | {"stream": stream}):
            until(lambda: brake.held)
        until(lambda: client.metric("inlaid_requests_total", status="499") == 1)
        brake.released.set()
        assert client.chat(ask()).status_code == 200  # on the only thread, so the first job is over
        assert brake.calls[0].checks == after + 1


def test_a_stream_that_its_host_cancels_counts_as_a_disconnect(served, background):
    brake = Brake(served, WRITING)
    app = create_app(brake, Settings(name="tiny"))

    async def cancel_midway():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1") as client:
            call = asyncio.create_task(client.post(CHAT, json=LONG | {"stream": True}))
            await asyncio.to_thread(until, lambda: brake.held)
            call.cancel()
            await asyncio.wait([call])
            brake.released.set()
            await app.state.work.close()

    background(asyncio.run, cancel_midway()).result()  # Playwright may have a loop running on this thread
    assert app.state.metrics.registry.get_sample_value("inlaid_requests_total", {"route": CHAT, "status": "499"}) == 1


def test_a_client_that_leaves_the_queue_frees_its_place_and_is_never_run(served, background):
    brake = Brake(served)
    with serving(brake, concurrency=1, queue=1) as client:
        first = background(client.chat, ask())
        until(lambda: brake.held)
        for body, framing in [(LONG, None), (LONG | {"stream": True}, None), (b"{", "content-length: 100")]:
            with client.begin(body, framing):
                until(lambda: client.metric("inlaid_waiting_requests") == 1)
            until(lambda: client.metric("inlaid_waiting_requests") == 0)
        brake.released.set()
        assert first.result().status_code == client.chat(ask()).status_code == 200
        assert len(brake.calls) == 2 and client.metric("inlaid_requests_total", status="499") == 3


def test_requests_that_outlast_the_drain_are_told_so(served, background):
    brake = Brake(served, WRITING)
    with serving(brake, concurrency=2) as client:
        others = type(client)(client.url)  # which stays open while the server stops
        whole, streamed = (background(others.post, CHAT, json=LONG | {"stream": stream}) for stream in (False, True))
        until(lambda: brake.held == 2)
        queued = background(others.post, CHAT, json=LONG)
        until(lambda: client.metric("inlaid_waiting_requests") == 1)
    assert refusal(whole.result()) == refusal(queued.result()) == (503, "shutting_down")
    assert events(streamed.result())[-1]["error"]["code"] == "shutting_down"
    others.close()


def test_stalled_downloads_do_not_keep_other_chats_waiting(served, site, background):
    site.pages["/a.png"] = png(1)
    site.answering.clear()
    with serving(served, media_hosts=[site.host]) as client:
        stalled = [background(client.chat, ask(picture(f"{site.url}/a.png"))) for _ in range(2)]
        until(lambda: len(site.requests) == 2)
        assert client.chat(ask()).status_code == 200
        site.answering.set()
        assert [call.result().status_code for call in stalled] == [200, 200]
