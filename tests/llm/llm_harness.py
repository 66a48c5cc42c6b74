"""Helpers that run a function as a topology through `sim.simulate`."""

import json
from typing import NamedTuple

import msgspec

import sim
from sim.exchange.registry import get_current_gateway
from sim.journal.events import CallFinished
from sim.llm.http import handle_model_request
from sim.llm.providers import find_provider
from sim.net.messages import HttpRequest
from sim.recording.cassette import Cassette

MODEL = "claude-sonnet-5-5"
PROMPT = "Fix the risk that you are given."


class Verdict(msgspec.Struct):
    fixed: bool
    note: str


class Outcome(NamedTuple):
    result: sim.RunResult
    value: object  # what `main` returned

    @property
    def digest(self):
        return self.result.digest

    @property
    def statuses(self):
        return [event.status for event in self.get_events(CallFinished)]

    def get_events(self, kind):
        return self.result.of(kind)


def simulate(main, settings=None, fault=None, **options):
    """Run `main(run)` with the role "worker", the overrides in `settings`, and the table of one `fault`."""
    values = []

    async def run_main(run):
        values.append(await main(run))

    if fault:
        options["faults"] = {"f": fault}
    overrides = {"roles.worker.prompt": PROMPT, **(settings or {})}
    return Outcome(sim.simulate(run_main, overrides=overrides, **options), values[-1])


def record(main, path, settings=None, model="anthropic", **options):
    return simulate(main, settings, model=model, record=path, **options)


def replay(main, path, settings=None, **options):
    return simulate(main, settings, cassette=path, **options)


def record_and_replay(main, path, settings=None, model="anthropic", **options):
    """Return the outcome of a recording, after checking that its replay is equal."""
    recorded = record(main, path, settings, model, **options)
    replayed = replay(main, path, settings, **options)
    assert (replayed.digest, replayed.value) == (recorded.digest, recorded.value)
    assert replayed.result.live_calls == 0
    return recorded


def read_calls(path):
    """Return the model calls in the cassette at `path`."""
    calls = Cassette.open(path).iter_calls() if path.exists() else ()
    return [call for call in calls if find_provider(call.endpoint)]


def reply_in_order(*replies):
    replies = iter(replies)
    return lambda body: next(replies)


def ask(run, task="task", reply_type=str, responder=None):
    return run.ask("worker", task, reply_type, responder)


def build_request(text="Hello", **options):
    return {"model": MODEL, "max_tokens": 200, "messages": [{"role": "user", "content": text}], **options}


def create_message(client, text="Hello", **options):
    return client.messages.create(**build_request(text, **options))


def post(url, body, key):
    """Pass a request to the model layer as the simulated network does, so that no socket is opened for `url`."""
    request = HttpRequest("POST", url, {"authorization": f"Bearer {key}"}, json.dumps(body).encode())
    return handle_model_request(get_current_gateway(), request)
