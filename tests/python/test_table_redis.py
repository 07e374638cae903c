"""What only the Redis back end does. test_table_contract.py has the rest."""

import multiprocessing
import signal
import threading

import numpy as np
import pytest

import headrace as hr
from tests.python import servers
from tests.python.tables import contents, train

KEYS = np.arange(30_000)


def filled(value, **options):
    table = hr.EmbeddingTable(16, **options)
    table.upsert(KEYS, np.full((len(KEYS), 16), value))
    return table


def test_a_published_table_goes_on_as_the_original_would(redis_uri):
    table = train(
        hr.EmbeddingTable(5, optimizer=hr.optimizers.Adam(), value_dtype="float16"), range(3)
    )
    table.copy_to(redis_uri)
    shared = hr.EmbeddingTable.load(redis_uri)
    assert contents(train(shared, [3, 4])) == contents(train(table, [3, 4]))
    hr.EmbeddingTable(5).copy_to(redis_uri)
    assert (len(shared), shared.step, shared.learning_rate) == (0, 0, None)
    hr.EmbeddingTable(6).copy_to(redis_uri)
    with pytest.raises(hr.DataError, match="now holds a table of dim 6"):
        shared.lookup([1])


def test_readers_switch_at_once_and_whole(redis_uri):
    # Their records differ in size and type too.
    tables = [filled(1), filled(2, value_dtype="float16", optimizer=hr.optimizers.Adagrad())]
    tables[0].copy_to(redis_uri)
    reader, seen = hr.EmbeddingTable.load(redis_uri), set()
    publisher = threading.Thread(
        target=lambda: [tables[i % 2].copy_to(redis_uri) for i in range(12)]
    )
    publisher.start()
    while publisher.is_alive() or len(seen) < 2:
        if not publisher.is_alive():
            tables[2.0 not in seen].copy_to(redis_uri)
        (value,) = np.unique(reader.lookup(KEYS))
        seen.add(value)
        assert len(reader) == len(KEYS)
    assert seen == {1, 2}


def step_on(table, key):
    table.apply_gradients([key], np.ones((1, 2)))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_processes_share_a_table(redis_uri, method):
    table = hr.EmbeddingTable(
        2, initializer="zeros", optimizer=hr.optimizers.SGD(5), backend=redis_uri
    )
    table.learning_rate = 1
    context = multiprocessing.get_context(method)
    workers = [context.Process(target=step_on, args=(table, key)) for key in range(2)]
    for worker in workers:
        worker.start()
    step_on(table, 2)
    for worker in workers:
        worker.join()
    assert (table.lookup([0, 1, 2]).tolist(), table.step) == ([[-1, -1]] * 3, 3)


def test_passwords_are_used_and_never_shown(tmp_path, monkeypatch):
    users = ["--requirepass", "p@ss/1", "--user", "ann", "on", ">hers", "~*", "+@all"]
    with servers.redis(tmp_path, *users) as (port, _):
        place = f"127.0.0.1:{port}/2/t"
        filled(1).copy_to(f"redis://:p%40ss%2F1@{place}")
        assert len(hr.EmbeddingTable.load(f"redis://ann:hers@{place}")) == len(KEYS)
        for uri in (f"redis://{place}", f"redis://:guess@{place}"):
            with pytest.raises(hr.IoError, match="Give the password") as error:
                hr.EmbeddingTable.load(uri)
            assert "guess" not in str(error.value)
        monkeypatch.setenv("HEADRACE_REDIS_PASSWORD", "p@ss/1")
        assert len(hr.EmbeddingTable.load(f"redis://{place}")) == len(KEYS)
        with pytest.raises(hr.IoError, match="no table"):
            hr.EmbeddingTable.load(f"redis://127.0.0.1:{port}/t")


# Without the timeout the call would wait for ever, and this limit would end the test.
@pytest.mark.timeout(30)
@pytest.mark.parametrize("stop", [signal.SIGSTOP, signal.SIGKILL], ids=["stalls", "dies"])
@pytest.mark.parametrize("call", ["lookup", "upsert"])
def test_a_server_that_stops_in_mid_batch_gives_an_error(tmp_path, stop, call):
    keys, rows = np.arange(400_000), np.ones((400_000, 64), np.float32)
    with servers.redis(tmp_path) as (port, server):
        table = hr.EmbeddingTable(64, backend=f"redis://127.0.0.1:{port}/t", timeout=1)
        threading.Timer(0.05, server.send_signal, [stop]).start()
        words = "no answer for 1 s" if stop == signal.SIGSTOP else "Check th"

        def go_on():
            while True:
                table.lookup(keys) if call == "lookup" else table.upsert(keys, rows)

        with pytest.raises(hr.IoError, match=f"127.0.0.1:{port}/t.*{words}"):
            go_on()
        if stop == signal.SIGSTOP:
            server.send_signal(signal.SIGCONT)
            table.upsert([1], rows[:1] * 5)
            assert table.lookup(1)[0] == 5


def test_a_full_server_keeps_the_table_that_it_had(tmp_path):
    with servers.redis(tmp_path, "--maxmemory", "12mb") as (port, _):
        uri = f"redis://127.0.0.1:{port}/t"
        filled(1).copy_to(uri)
        large = hr.EmbeddingTable(16)
        large.upsert(np.arange(300_000), np.zeros((300_000, 16)))
        with pytest.raises(hr.IoError, match="maxmemory"):
            large.copy_to(uri)
        assert (hr.EmbeddingTable.load(uri).lookup(KEYS) == 1).all()
        filled(2).copy_to(uri)


def test_a_table_of_long_keys_is_saved_after_another_took_its_place(redis_uri, tmp_path):
    shared = hr.EmbeddingTable(1, key_dtype="string", backend=redis_uri)
    table = hr.EmbeddingTable(1, key_dtype="string")
    table.upsert([f"{i:060000}" for i in range(100)], np.arange(100)[:, None])
    table.copy_to(redis_uri)
    shared.save(tmp_path)
    assert contents(hr.EmbeddingTable.load(tmp_path)) == contents(table)


def test_what_redis_cannot_do_is_refused(redis_uri, tmp_path):
    table = hr.EmbeddingTable(4, backend=redis_uri)
    table.save(tmp_path)
    for call, message in (
        (lambda: hr.EmbeddingTable(8, backend=redis_uri), "dim is 4 there and 8 here"),
        (lambda: hr.EmbeddingTable(4, backend=redis_uri, max_age=5), "copy_to"),
        (hr.TableCheckpoint(tmp_path, {"table": table}).restore, "is in Redis"),
        (lambda: table.save(redis_uri), "copy_to"),
        (lambda: table.copy_to(tmp_path), "use save"),
        (lambda: table.copy_to("redis://127.0.0.1"), "names no table"),
        (lambda: table.copy_to("rediss://127.0.0.1/t"), "TLS"),
    ):
        with pytest.raises(hr.OptionError, match=message):
            call()
