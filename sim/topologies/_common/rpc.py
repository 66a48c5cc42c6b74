"""Typed calls between agents over the bus. A call is sent once, so each topology has its own retry policy."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import msgspec

import sim
from sim.topologies._common.messages import DUPLICATE_NOTE


class RpcSettings(sim.Settings, kw_only=True):
    timeout: sim.Duration = sim.Duration("5m")  # of one call between agents
    backoff: sim.Duration = sim.Duration("5s")  # the pause after a call whose handler failed


class Response(msgspec.Struct):
    value: Any  # None if the handler failed


def start_server[T](
    run: sim.Run,
    name: str,
    request_type: type[T],
    handler: Callable[[T], Awaitable[object]],
    timeout: sim.Duration,
) -> None:
    """Start the agent `name` in `run`, which answers each `request_type` with the result of `handler`.

    The call fails if `handler` raises `ModelError` or exceeds `timeout`. A duplicate gets the stored response,
    even after a crash.
    """
    responses: dict[str, Response] = {}

    async def serve_requests() -> None:
        async for delivery in run.subscribe(f"requests.{name}"):
            message = delivery.message
            request = read_body(delivery, request_type)
            if request is None or not message.id.startswith(f"{message.sender}>{name}#"):
                delivery.decline(f"it is not a valid request for {name}")
                continue
            if not (is_duplicate := message.id in responses):
                value = None
                with suppress(sim.ModelError, TimeoutError):
                    async with asyncio.timeout(timeout.seconds):
                        value = await handler(request)
                responses[message.id] = Response(value)
            run.publish(
                f"replies.{message.sender}",
                responses[message.id],
                id=f"{message.id}/reply",
                correlation=message.correlation,
            )
            delivery.ack(DUPLICATE_NOTE if is_duplicate else "")

    run.bus.declare(f"requests.{name}", request_type)
    run.agent(name, serve_requests)


def start_role_server[T](
    run: sim.Run,
    role: str,
    task_type: type[T],
    reply_type: type[object],
    responder: Callable[[sim.Prompt], object],
    timeout: sim.Duration,
) -> None:
    """Start an agent named `role`, which answers each `task_type` with one `run.ask` for a `reply_type`.

    `responder` answers for the scripted model, and `timeout` is as for `start_server`.
    """
    start_server(run, role, task_type, lambda task: run.ask(role, task, reply_type, responder), timeout)


def read_body[T](delivery: sim.Delivery, body_type: type[T]) -> T | None:
    """Return the body of `delivery` as a `body_type`, or None if it is invalid."""
    try:
        return delivery.read(body_type)
    except msgspec.ValidationError:
        return None


class Client:
    """The calls of the agent `name` in `run`, timed by `settings`. It can be reused after a crash."""

    def __init__(self, run: sim.Run, name: str, settings: RpcSettings) -> None:
        self._run = run
        self._name = name
        self._timeout = settings.timeout
        self._backoff = settings.backoff
        self._call_count = 0
        self._responses: dict[str, asyncio.Future[Response]] = {}  # by the id of the expected reply
        self._receive_task: asyncio.Task[None] | None = None

    async def call[T](self, server: str, request: object, reply_type: type[T], subject: str) -> T | None:
        """Return the `reply_type` with which `server` answers `request`, or None after a failure or a timeout.

        `subject` is the correlation id of the request and of its reply.
        """
        if self._receive_task is None or self._receive_task.done():  # a crash cancels it
            self._receive_task = asyncio.create_task(self._receive_responses())
        self._call_count += 1
        message_id = f"{self._name}>{server}#{self._call_count}"
        response = self._responses[f"{message_id}/reply"] = asyncio.Future[Response]()
        self._run.publish(f"requests.{server}", request, id=message_id, correlation=subject)
        await asyncio.wait([response], timeout=self._timeout.seconds)
        if not response.done():
            response.cancel()
            self._run.problem("timeout", f"{server} did not answer within {self._timeout}")
            return None
        if (value := response.result().value) is None:
            await asyncio.sleep(self._backoff.seconds)
            return None
        return msgspec.convert(value, reply_type)

    async def _receive_responses(self) -> None:
        async for delivery in self._run.subscribe(f"replies.{self._name}"):
            response, body = self._responses.get(delivery.message.id), read_body(delivery, Response)
            if response is None or body is None:
                delivery.decline(f"it is not a valid reply for {self._name}")
            elif response.cancelled():
                delivery.decline("it came too late")
            elif response.done():
                delivery.ack(DUPLICATE_NOTE)
            else:
                response.set_result(body)
                delivery.ack()
