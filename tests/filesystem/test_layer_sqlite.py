import asyncio
import sqlite3
import time
from contextlib import closing

import pytest


def open_database(*args, **options):
    return closing(sqlite3.connect(*args, autocommit=True, **options))


@pytest.mark.parametrize("journal_mode", ["delete", "wal"])
def test_databases_stay_private(run_in_layer, journal_mode):
    def modify_databases():
        with open_database("a.db") as database, open_database("file:a.db?mode=ro", uri=True) as reader:
            database.execute("insert into prices values (2)")
            assert reader.execute("select sum(price) from prices").fetchone() == (3,)
            with pytest.raises(sqlite3.OperationalError, match="readonly"):
                reader.execute("delete from prices")
            database.execute("attach ? as other", ["data/attached.db"])
            database.execute("create table other.copy as select * from prices")
            database.execute("vacuum into 'vacuum' || '.db'")
            with open_database("backup.db") as backup:
                database.backup(backup)
        with pytest.raises(sqlite3.OperationalError, match="unable to open"):
            sqlite3.connect("missing/a.db")

    with open_database("a.db") as real:  # stays open, so that in WAL mode the row is only in a.db-wal
        real.executescript(
            f"pragma journal_mode={journal_mode}; create table prices (price); insert into prices values (1)"
        )
        for _ in range(2):
            changes = run_in_layer(modify_databases)[0].written_paths
            assert changes["a.db"] == "changed"
            assert [path for path in changes if changes[path] == "created"] == [
                "backup.db",
                "data/attached.db",
                "vacuum.db",
            ]


def test_clock_and_randomness_follow_run(run_in_layer):
    async def insert_default_rows():
        with open_database(":memory:") as database:
            database.execute("create table t (a default current_timestamp, b default (random()))")
            await asyncio.sleep(90)
            database.execute("insert into t default values")
            return database.execute("select datetime('now'), a, b, randomblob(8) from t").fetchone()

    first, repeat, other = (run_in_layer(insert_default_rows, seed)[1] for seed in (1, 1, 2))
    assert first == repeat
    assert first[:2] == ("2025-01-01 00:01:30",) * 2
    assert first[2] != other[2]
    assert first[3] != other[3]


def test_busy_timeout_waits_in_virtual_time(run_in_layer):
    def hold_lock(timeout):
        with open_database("a.db", timeout=timeout) as database:
            try:
                database.execute("begin exclusive")
            except sqlite3.OperationalError:
                return "locked", round(time.monotonic())
            time.sleep(100)
            return "done", round(time.monotonic())

    async def contend_for_lock():
        return await asyncio.gather(*(asyncio.to_thread(hold_lock, timeout) for timeout in (0, 30, 500)))

    assert run_in_layer(contend_for_lock)[1] == [("done", 100), ("locked", 30), ("done", 200)]


def test_sqlalchemy(run_in_layer):
    sqlalchemy = pytest.importorskip("sqlalchemy")

    def query_with_sqlalchemy():
        engine = sqlalchemy.create_engine("sqlite:///a.db")
        with engine.begin() as connection:
            connection.execute(sqlalchemy.text("create table prices (price)"))
        engine.dispose()

    for _ in range(2):
        assert run_in_layer(query_with_sqlalchemy)[0].written_paths == {"a.db": "created"}


def test_langgraph_checkpointer_on_aiosqlite(run_in_layer):
    savers = pytest.importorskip("langgraph.checkpoint.sqlite.aio")
    graphs = pytest.importorskip("langgraph.graph")

    async def run_checkpointed_graph():
        graph = graphs.StateGraph(int).add_node("add", lambda value: value + 1).set_entry_point("add")
        config = {"configurable": {"thread_id": "1"}}
        async with savers.AsyncSqliteSaver.from_conn_string("a.db") as saver:
            await graph.compile(saver).ainvoke(1, config)
        async with savers.AsyncSqliteSaver.from_conn_string("a.db") as saver:
            return [item.metadata["step"] async for item in saver.alist(config)]

    for _ in range(2):
        layer, steps = run_in_layer(run_checkpointed_graph)
        assert (steps, layer.written_paths) == ([1, 0, -1], {"a.db": "created"})
