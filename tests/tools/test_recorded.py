import asyncio
import dataclasses
import datetime
import os
import shutil
import sqlite3
import time
from pathlib import Path
from types import SimpleNamespace

import anthropic
import pytest
from provider import KEY
from tool_harness import record, replay, simulate

from sim.errors import GaveOut, RunFailed
from sim.journal.events import OutsideCall
from sim.llm.sdk_hooks import block_live_calls
from sim.recording.cassette import Cassette
from sim.recording.miss import CassetteMiss
from sim.tools.recorded import recorded


@dataclasses.dataclass
class Receipt:
    order: int
    day: datetime.date


class Declined(Exception):
    def __init__(self, order, *, code):
        super().__init__(f"order {order} was declined")
        self.code = code


@pytest.fixture
def effects():
    return []


@pytest.fixture(params=["async", "thread", "loop"])
def refund(request, effects):
    """`refund(**options)` returns an async wrapper of a function that was decorated with `options`."""

    def refund_blocking(order: int, secret: str = "") -> Receipt:
        effects.append(order)
        time.sleep(0.01)
        if order < 0:
            raise Declined(order, code=402)
        return Receipt(order, datetime.date(2020, 1, len(effects)))

    async def refund_async(order: int, secret: str = "") -> Receipt:
        return refund_blocking(order)

    def decorate_refund(ignore=(), **options):
        implementation, captured = (
            (refund_async, []) if request.param == "async" else (refund_blocking, ["effects"])
        )
        function = recorded(name="refund", ignore=[*ignore, *captured], **options)(implementation)

        async def call_refund(*args, **kwargs):
            if request.param == "thread":
                return await asyncio.to_thread(function, *args, **kwargs)
            result = function(*args, **kwargs)
            return await result if request.param == "async" else result

        return call_refund

    decorate_refund.waits = request.param != "loop"
    return decorate_refund


def test_replay_returns_typed_results_without_effect(refund, effects, path):
    async def main(run):
        return [await refund()(7), await refund()(order=7)]

    recording = record(main, path)
    replayed = replay(main, path)
    assert replayed.value == recording.value == [Receipt(7, datetime.date(2020, 1, day)) for day in (1, 2)]
    assert (replayed.run.digest, effects) == (recording.run.digest, [7, 7])
    assert (replayed.run.virtual_seconds >= 0.02) == refund.waits


def test_exception_replays_with_class_message_and_attributes(refund, effects, path):
    async def main(run):
        with pytest.raises(Declined, match="order -1 was declined") as failure:
            await refund()(-1)
        return failure.value.code

    recording = record(main, path)
    assert (replay(main, path).value, recording.value, effects) == (402, 402, [-1])
    assert [event.raised for event in recording.run.of(OutsideCall)] == [True]


def test_unrecorded_call_uses_stand_in_or_misses(refund, effects):
    receipt = Receipt(0, datetime.date(1999, 1, 1))
    assert simulate(lambda run: refund(stand_in=receipt)(7)).value == receipt
    assert (
        simulate(lambda run: refund(stand_in=lambda order: Receipt(order, receipt.day))(7)).value.order == 7
    )
    with pytest.raises(CassetteMiss, match="main's call to refund"):
        simulate(lambda run: refund()(7))
    assert effects == []


def test_ignored_argument_is_not_stored_or_hashed(refund, path):
    call = refund(ignore=["secret"])
    recording = record(lambda run: call(7, "hunter2"), path)
    assert replay(lambda run: call(7, "other"), path).value == recording.value
    assert "hunter2" not in path.read_text()


def test_function_runs_outside_simulation_but_not_at_import(refund, effects):
    assert asyncio.run(refund()(7)).order == 7
    with block_live_calls(), pytest.raises(RunFailed, match="outside a scenario's run"):
        asyncio.run(refund()(8))
    assert effects == [7]


def test_blocking_function_runs_in_calling_thread(path):
    database = sqlite3.connect(":memory:")

    @recorded(ignore=["connection"])
    def run_query(connection, sql) -> list[tuple[int, str]]:
        return connection.execute(sql).fetchall()

    @recorded(ignore=["database"])
    def build_report() -> dict[str, tuple[int, str]]:
        return {"z": run_query(database, "select 1, 'a'")[0], "a": (2, "b")}

    async def main(run):
        return list(build_report().items())

    recording = record(main, path)
    database.close()
    assert replay(main, path).value == [("z", (1, "a")), ("a", (2, "b"))]
    assert len(recording.run.of(OutsideCall)) == 1


def test_os_error_keeps_errno_and_message(path):
    @recorded
    def read():
        return (path.parent / "absent").read_text()

    async def main(run):
        with pytest.raises(FileNotFoundError, match=r"No such file.*absent") as failure:
            read()
        return failure.value.errno

    assert record(main, path).value == replay(main, path).value == 2


def test_lossy_result_is_refused_until_annotated(path, effects):
    def get_pair():
        effects.append("paid")
        return 1, 2

    async def main(run):
        return recorded(get_pair, ignore=["effects"])()

    with pytest.raises(RunFailed, match="Annotate its return type"):
        record(main, path)
    get_pair.__annotations__["return"] = tuple[int, int]
    assert (record(main, path).value, effects) == ((1, 2), ["paid"])


def test_unencodable_argument_is_named(refund, effects, path):
    with pytest.raises(RunFailed, match=r"`secret` cannot be recorded.*ignore="):
        record(lambda run: refund()(7, object()), path)
    assert effects == []


def test_same_name_in_two_modules_has_two_keys(path):
    def record_in_module(module):
        async def find_customer(customer: int) -> str:
            return module

        find_customer.__module__ = module
        return record(lambda run: recorded(find_customer, ignore=["module"])(7), path).value

    assert [record_in_module("crm"), record_in_module("billing"), record_in_module("crm_")] == [
        "crm",
        "billing",
        "crm",
    ]


def suppress_errors(call):
    async def main(run):
        try:
            return await call()
        except Exception:
            return "suppressed"

    return main


def test_stand_in_with_wrong_signature_stops_run(refund):
    with pytest.raises(RunFailed, match="`stand_in` of refund must take the same arguments"):
        simulate(suppress_errors(lambda: refund(stand_in=lambda: None)(7)))


@pytest.mark.parametrize("result", [object(), "half a character: \udc80"])
def test_unencodable_result_stops_run(path, result):
    with pytest.raises(RunFailed, match=r"result of .* cannot be recorded"):
        record(
            suppress_errors(lambda: asyncio.to_thread(recorded(lambda: result, ignore=["result"]))),
            path,
        )


def test_reading_unrecorded_attribute_stops_run(path):
    @recorded
    async def fetch():
        raise Declined(7, code=sqlite3.connect(":memory:"))

    async def read_error_attribute():
        try:
            await fetch()
        except Declined as error:
            return error.code.total_changes

    with pytest.raises(RunFailed, match=r"`Declined\.code` cannot be recorded.*`total_changes`"):
        record(suppress_errors(read_error_attribute), path)


def test_path_round_trip(path):
    @recorded
    async def get_backup_path(file: Path) -> Path:
        return file.with_suffix(".bak")

    assert record(lambda run: get_backup_path(Path("a/b.txt")), path).value == Path("a/b.bak")


@pytest.mark.parametrize("awaited", [False, True])
def test_model_call_inside_real_call_stops_run(path, awaited):
    def summarize():
        try:
            return anthropic.Anthropic().messages.create(model="m", max_tokens=1, messages=[]).id
        except Exception:
            return "fallback"

    async def summarize_async():
        return summarize()

    async def main(run):
        return await recorded(summarize_async)() if awaited else recorded(summarize)()

    with pytest.raises(RunFailed, match="inside a `recorded` function"):
        record(main, path)
    assert len(Cassette.open(path)) == 0


def test_provider_key_is_not_stored_or_needed(path, monkeypatch):
    @recorded
    async def get_usage(headers: dict):
        raise PermissionError(f"rejected: {headers}")

    main = suppress_errors(lambda: get_usage({"x-api-key": os.environ["ANTHROPIC_API_KEY"]}))
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    recording = record(main, path)
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    assert replay(main, path).run.digest == recording.run.digest
    assert KEY not in path.read_text() and "rejected: {'x-api-key': '[key]'}" in path.read_text()


def test_full_disk_prevents_effect(refund, effects, path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda directory: SimpleNamespace(free=1000))
    with pytest.raises(GaveOut, match="0 MiB are free"):
        record(suppress_errors(lambda: refund()(7)), path)
    assert effects == []


class Account:
    def __init__(self, owner, password="hunter2"):
        self.owner, self.password, self.lock = owner, password, object()

    @recorded(ignore=["self.lock"])
    def get_balance(self) -> int:
        return len(self.owner)

    def get_length(self) -> int:
        return len(self.owner)


def make_closure(owner):
    return recorded(lambda: len(owner))


def make_bound_method(owner):
    return recorded(Account(owner).get_length, ignore=["self.lock"])


@pytest.mark.parametrize("make", [lambda owner: Account(owner).get_balance, make_closure, make_bound_method])
def test_object_and_closure_state_is_hashed(make, path):
    def get_balance(owner, execute):
        return execute(lambda run: asyncio.to_thread(make(owner)), path).value

    assert [get_balance(owner, record) for owner in ("ab", "abcde")] == [2, 5]
    assert [get_balance(owner, replay) for owner in ("ab", "abcde")] == [2, 5]
    assert "hunter2" not in path.read_text()


def test_unencodable_state_is_named(path):
    with pytest.raises(RunFailed, match=r"`self\.lock` cannot be recorded.*ignore="):
        record(lambda run: asyncio.to_thread(recorded(Account("ab").get_length)), path)


def test_mutated_argument_stops_recording(path):
    @recorded
    async def fill(basket: list[str]) -> None:
        basket.append("pump")

    with pytest.raises(RunFailed, match="`basket` changed during the real call"):
        record(lambda run: fill([]), path)


def test_exception_group_round_trip(path):
    @recorded
    async def decode_all():
        try:
            b"\xff".decode()
        except UnicodeDecodeError as error:
            member = ValueError("bad row")
            member.__cause__ = error
        raise ExceptionGroup("rows", [member, KeyError("id")])

    async def main(run):
        seen = []
        try:
            await decode_all()
        except* ValueError as group:
            seen += [str(group.exceptions[0]), group.exceptions[0].__cause__.reason]
        except* KeyError as group:
            seen += [group.message, "test_recorded.py, line" in group.__notes__[0]]
        return seen

    expected = ["bad row", "invalid start byte", "rows", True]
    assert record(main, path).value == replay(main, path).value == expected
