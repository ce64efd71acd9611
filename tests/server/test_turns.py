"""Running requests share the cores fairly, and one that is stuck keeps nobody out."""

import pytest

from inlaid.server import turns
from inlaid.server.turns import Turns
from server.harness import PATIENCE, ask, picture, png, serving, until


@pytest.fixture
def one_step_a_turn(monkeypatch):
    monkeypatch.setattr(turns, "TURN_SECONDS", 0)
    monkeypatch.setattr(turns, "LAPSE_SECONDS", PATIENCE)


@pytest.mark.usefixtures("one_step_a_turn")
def test_jobs_go_round_in_the_order_in_which_they_came(background):
    lane, steps, jobs = Turns(1), [], []

    def job(name):
        for _ in range(3):
            lane.take(name)
            steps.append(name)
        lane.leave(name)

    lane.take("first")
    for name in "abc":
        jobs.append(background(job, name))
        until(lambda: len(lane._waiting) == len(jobs))
    assert steps == []
    lane.leave("first")
    for each in jobs:
        each.result()
    assert "".join(steps) == "abcabcabc"


def test_stalled_downloads_do_not_keep_other_chats_waiting(served, site, background, monkeypatch):
    monkeypatch.setattr("inlaid.server.work.PIXEL_WORKERS", 1)
    site.pages["/a.png"] = png(1)
    site.answering.clear()
    with serving(served, media_hosts=[site.host]) as client:
        stalled = [background(client.chat, ask(picture(f"{site.url}/a.png"))) for _ in range(2)]
        until(lambda: len(site.requests) == 2)
        assert client.chat(ask()).status_code == 200
        site.answering.set()
        assert [call.result().status_code for call in stalled] == [200, 200]
