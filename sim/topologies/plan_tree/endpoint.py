"""Request and response over the bus. Every agent of both teams communicates through an `Endpoint`."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from msgspec import ValidationError

import sim
from sim.topologies.plan_tree.context import TeamContext
from sim.topologies.plan_tree.messages import Answer, Job, Request, Response

type JobHandler = Callable[[Endpoint, Job], Coroutine[Any, Any, Answer]]


def start_agent(context: TeamContext, name: str, handler: JobHandler) -> None:
    """Start the agent `name` in `context`. It passes each job to `handler`."""
    context.run.agent(name, lambda: Endpoint(context, name, handler).serve())


class Endpoint:
    """The RPC client and server of one agent, until it crashes. Jobs run concurrently."""

    def __init__(self, context: TeamContext, name: str, handler: JobHandler | None = None) -> None:
        self.context = context
        self.name = name
        self._run = context.run
        self._handler = handler
        self._pending_answers: dict[int, asyncio.Future[Answer]] = {}
        self._tasks_by_request: dict[int, asyncio.Task[Answer]] = {}
        self._tasks_by_job: dict[tuple[str, str], asyncio.Task[Answer]] = {}

    async def call(self, to: str, job: Job, timeout_ns: int, parent_job: Job | None = None) -> Answer:
        """Return the answer of agent `to` to `job`, or an error after `timeout_ns`. Resend until then.

        `parent_job` is the caller's own job, for the wait-for graph.
        """
        request = Request(next(self.context.request_ids), to, job)
        answer = self._pending_answers[request.id] = asyncio.Future[Answer]()
        interval_ns = self.context.settings.resend_after.ns
        with self.context.track_wait(job.goal, format_job(self.name, parent_job), format_job(to, job)):
            for waited_ns in range(0, timeout_ns, interval_ns):
                self._run.publish(f"work.{to}", request)
                await asyncio.wait([answer], timeout=min(interval_ns, timeout_ns - waited_ns) / 1e9)
                if answer.done():
                    return answer.result()
        self._run.problem("timeout", f"{self.name} stopped waiting for {format_job(to, job)}")
        return Answer([], f"{to} did not answer in time")

    async def serve(self) -> None:
        """Receive responses, and requests if there is a handler, until cancelled."""
        subjects = [f"answers.{self.name}", *([f"work.{self.name}"] if self._handler else [])]
        async with asyncio.TaskGroup() as group:
            async for delivery in self._run.subscribe(*subjects):
                try:
                    if delivery.subject.startswith("answers."):
                        self._receive_response(delivery, delivery.read(Response))
                    else:
                        self._receive_request(delivery, delivery.read(Request), group)
                except ValidationError:
                    delivery.decline("it does not fit the schema")

    def _receive_response(self, delivery: sim.Delivery, response: Response) -> None:
        answer = self._pending_answers.get(response.id)
        if answer is None:
            delivery.decline("no such request")
        elif answer.done():
            delivery.ack("repeat")
        else:
            answer.set_result(response.answer)
            delivery.ack()

    def _receive_request(self, delivery: sim.Delivery, request: Request, group: asyncio.TaskGroup) -> None:
        if request.to != self.name or not self._handler:
            delivery.decline("not mine")
        elif task := self._tasks_by_request.get(request.id):
            if task.done():  # the response may have been lost
                self._send_response(delivery, request, task.result())
            delivery.ack("repeat")
        else:
            # Concurrent requests for the same job share one task.
            key = (request.job.goal, format_job(self.name, request.job))
            task = self._tasks_by_job.get(key)
            if task is None or task.done():
                task = self._tasks_by_job[key] = group.create_task(self._handler(self, request.job))
            self._tasks_by_request[request.id] = task
            group.create_task(self._respond_later(delivery, request, task))

    async def _respond_later(self, delivery: sim.Delivery, request: Request, task: Awaitable[Answer]) -> None:
        self._send_response(delivery, request, await task)
        delivery.ack()

    def _send_response(self, delivery: sim.Delivery, request: Request, answer: Answer) -> None:
        self._run.publish(f"answers.{delivery.message.sender}", Response(request.id, answer))


def format_job(agent: str, job: Job | None) -> str:
    """Return the name of `agent`'s work on `job` in the wait-for graph."""
    return f"{agent} ({job.tool}, {job.company})" if job and job.tool else agent
