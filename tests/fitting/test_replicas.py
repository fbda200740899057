import json
import os
import runpy
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import tfp_markov as tm
from tfp_markov.fitting.likelihood import replicas
from tfp_markov.fitting.scoring import stages

WORKER = Path(__file__).with_name("replica_worker.py")


@pytest.fixture(scope="module")
def expected():
    return runpy.run_path(str(WORKER))["results"]()


def run(mode, environments):
    with ExitStack() as stack:
        workers = []
        for extra in environments:
            worker = subprocess.Popen([sys.executable, WORKER, mode], env=os.environ | extra, stdout=subprocess.PIPE)
            workers.append(stack.enter_context(worker))
            stack.callback(worker.kill)
        return [json.loads(worker.communicate(timeout=240)[0].splitlines()[-1]) for worker in workers]


def test_two_devices_share_the_steps_and_give_the_result_of_one(expected):
    (output,) = run("devices", [{}])
    np.testing.assert_allclose(output["results"], expected, rtol=1e-5)
    assert sorted(output["rows"].values()) == [299, 300]


def test_two_workers_share_the_steps_and_give_the_result_of_one(expected):
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (one, other)]}
    tasks = [{"cluster": cluster, "task": {"type": "worker", "index": index}} for index in range(2)]
    first, second = run("workers", [{"TF_CONFIG": json.dumps(task), "no_grpc_proxy": "127.0.0.1"} for task in tasks])
    assert first["results"] == second["results"]
    np.testing.assert_allclose(first["results"], expected, rtol=1e-5)
    assert [*first["rows"].values(), *second["rows"].values()] == [299, 300]


def test_threads_add_in_the_order_of_the_chunks_and_read_only_a_few_ahead(monkeypatch):
    monkeypatch.setattr(replicas, "THREADS", 3)
    values, done, ahead = np.random.default_rng(0).lognormal(0, 10, 40).tolist(), [], []

    def chunks():
        for number, value in enumerate(values):
            ahead.append(number - len(done))
            yield value

    def sums(value):
        time.sleep(value % 0.003)
        done.append(value)
        return {"sum": value, "largest": value}

    totals = replicas.total(tm.BrownianMotion(), chunks(), sums)
    assert totals == {"sum": np.cumsum(values)[-1], "largest": max(values)}
    assert max(ahead) <= 3


def test_two_fits_that_overlap_give_blas_its_threads_back(monkeypatch):
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    def fit():
        tm.BrownianMotion(0.0, tm.Constant()).fit(np.arange(6), [0, 1, 0, 2, 0, 1], verbose=0)

    # The first fit starts the second from within its own limit, and ends while the second is still in its.
    second, inside, first_done, seen = threading.Thread(target=fit), threading.Event(), threading.Event(), []

    def meeting(*arguments, fit_constants=stages.fit_constants):
        if threading.current_thread() is second:
            inside.set()
            first_done.wait(60)
        else:
            second.start()
            inside.wait(60)
            seen.append(counts())
        return fit_constants(*arguments)

    monkeypatch.setattr(stages, "fit_constants", meeting)
    with threadpool_limits(2, "blas"):
        before = counts()
        fit()
        first_done.set()
        second.join()
        assert seen == [{1}] and counts() == before
