"""A client that is slow, or silent, holds a bounded share of the server for a bounded time."""

import socket

from safetensors.numpy import load

from server.harness import PATIENCE, ask, data_url, picture, png, refusal, serving, until

TENSORS = "/v1/tensors"
# Some 20 MB of pixels, which is more than the system's buffers take.
LARGE = {"messages": ask(*[picture(data_url(png(1, (16, 16))))] * 64)}


def is_answered(connection):
    return connection.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 200"


def received(connection):
    """How many bytes come before the server ends the connection."""
    count = 0
    try:
        while data := connection.recv(1 << 20):
            count += len(data)
    except ConnectionResetError:
        pass
    return count


def test_an_unread_answer_keeps_its_place_and_its_room(served, background):
    with serving(served, concurrency=1, queue=2) as client:
        with client.begin(LARGE, path=TENSORS) as unread:
            assert is_answered(unread)
            assert client.chat(ask()).status_code == 200  # It holds no thread.
            second = background(client.post, TENSORS, json=LARGE)
            with client.begin(LARGE, path=TENSORS):
                until(lambda: client.metric("inlaid_waiting_requests") == 3)
                assert refusal(client.chat(ask())) == (429, "busy")
            until(lambda: client.metric("inlaid_requests_total", status="499") == 1)
            assert not second.done() and client.metric("inlaid_running_requests") == 0
        assert load(second.result().content)["pixel_values"].shape[1] == 64 * 5
        assert client.post(TENSORS, json=LARGE).status_code == 200


def test_an_answer_that_is_not_read_in_time_is_dropped(served):
    with serving(served, concurrency=1, send_seconds=0.3) as client, client.begin(LARGE, path=TENSORS) as unread:
        assert is_answered(unread)
        until(lambda: client.metric("inlaid_requests_total", status="499") == 1)
        assert client.metric("inlaid_waiting_requests") == 0
        assert received(unread) < served.processor(LARGE["messages"])["pixel_values"].nbytes
        assert client.post(TENSORS, json={"messages": ask()}).status_code == 200


def test_a_connection_whose_headers_never_end_is_closed(served):
    with serving(served, body_seconds=0.2) as client:
        for sent in (b"", b"POST /predict HTTP/1.1\r\nhost: loc"):
            with socket.create_connection((client.base_url.host, client.base_url.port), PATIENCE) as connection:
                connection.sendall(sent)
                assert received(connection) == 0
