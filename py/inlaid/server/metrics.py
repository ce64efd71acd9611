"""Prometheus metrics. No label holds anything that a client wrote."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from inlaid.core.reply.results import Reply
from inlaid.native.api import Model
from inlaid.server.work import Work

_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)


class Metrics:
    def __init__(self, model: Model, work: Work) -> None:
        self.registry = own = CollectorRegistry()  # not the global one: a process may hold several apps
        ProcessCollector(registry=own)
        self._requests = Counter("inlaid_requests", "Requests that have ended.", ["route", "status"], registry=own)
        self._seconds = Histogram(
            "inlaid_request_seconds", "From arrival to the last byte.", ["route"], buckets=_SECONDS, registry=own
        )
        self._first_token = Histogram(
            "inlaid_first_token_seconds", "From leaving the queue to the first token.", buckets=_SECONDS, registry=own
        )
        self._tokens = Counter("inlaid_tokens", "Tokens of finished replies.", ["kind"], registry=own)
        self._tiles = Counter("inlaid_encoded_tiles", "Tiles encoded for finished replies.", registry=own)
        self._stages = Counter("inlaid_stage_seconds", "Time of finished replies.", ["stage"], registry=own)

        Gauge("inlaid_running_requests", "Requests that have a thread.", registry=own).set_function(
            lambda: sum(ticket.running for ticket in work.tickets)
        )
        Gauge("inlaid_waiting_requests", "Requests that are queued or in transfer.", registry=own).set_function(
            lambda: sum(not ticket.running for ticket in work.tickets)
        )
        Gauge("inlaid_cache_bytes", "Size of the cache of pixels, features and tokens.", registry=own).set_function(
            lambda: model.processor.cache_size
        )

    def answered(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)

    def replied(self, reply: Reply, *others: Reply) -> None:
        """Count a request's reply. Its `others` have the same prompt, which was computed once."""
        self._tokens.labels("prompt").inc(reply.prompt_tokens)
        self._tokens.labels("cached").inc(reply.cached_tokens)
        self._tokens.labels("completion").inc(sum(len(sample.token_ids) for sample in (reply, *others)))
        self._tiles.inc(reply.encoded_tiles)
        for stage, seconds in reply.timings.items():
            if stage == "first_token":
                self._first_token.observe(seconds)
            else:
                self._stages.labels(stage).inc(seconds)
