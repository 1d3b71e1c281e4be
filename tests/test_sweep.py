"Sweeps on real worker processes."

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil
import pytest
import toys
from fastai.callback.training import GradientClip

from corr_ood.errors import InputError
from corr_ood.experiment.report import report
from corr_ood.experiment.run import Run, Spec
from corr_ood.experiment.search import grid
from corr_ood.experiment.store import read_runs
from corr_ood.experiment.sweep import sweep

QUICK = Run(Spec(toys.sites), Spec(toys.network), steps=20, held_out=["c"])


@pytest.fixture
def training_pids(tmp_path, monkeypatch):
    folder = tmp_path / "pids"
    folder.mkdir()
    monkeypatch.setenv("TOY_PIDS", str(folder))
    return lambda: [int(path.name) for path in folder.iterdir()]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_stopping_a_sweep_stops_its_workers(tmp_path, spawn, wait_for, training_pids, how):
    parent = spawn(toys.__file__, tmp_path / "runs", 2, 40)
    wait_for(lambda: len(training_pids()) == 2)
    parent.send_signal(how)
    wait_for(lambda: all(map(is_gone, training_pids())))
    assert "missing" in {result.status for result in read_runs(tmp_path / "runs")}


def test_classes_from_an_unguarded_script_reach_the_workers(tmp_path, spawn):
    script = f"""
import toys
from corr_ood.all import *
class Mine(PenaltyCallback):
    def penalty(self): return self.pred.square().mean()
base = Run(Spec(toys.sites), Spec(toys.network), [Spec(Mine, weight=2)], steps=3)
sweep(grid(base, dict(seed=[0, 1])), {str(tmp_path)!r}, workers=2, device="cpu")
"""
    (tmp_path / "script.py").write_text(script)
    assert spawn(tmp_path / "script.py").communicate()[1].count("[2/2") == 1
    assert [list(result.logs) for result in read_runs(tmp_path)] == [["loss", "mine"]] * 2


def test_a_dask_worker_dies_and_the_sweep_finishes(tmp_path, wait_for, training_pids):
    distributed = pytest.importorskip("distributed")
    runs, folder = [toys.stateful_run(seed) for seed in range(3)], tmp_path / "runs"
    local = dict(host="127.0.0.1", dashboard_address="127.0.0.1:0")
    local |= dict(worker_dashboard_address="127.0.0.1:0", local_directory=str(tmp_path))
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        ThreadPoolExecutor(1) as background,
    ):
        options = dict(executor=cluster.scheduler_address, device="cpu", checkpoint_seconds=0)
        future = background.submit(sweep, runs, folder, **options)
        wait_for(lambda: len(training_pids()) == 2 and list(folder.glob("*/checkpoint.pt")))
        os.kill(training_pids()[0], signal.SIGKILL)
        results = future.result()
    alone = sweep(runs, tmp_path / "alone", workers=1, device="cpu")
    assert [result.status for result in results] == ["done"] * 3
    for survivor, reference in zip(results, alone, strict=True):
        assert survivor.logs["loss"] == pytest.approx(reference.logs["loss"], rel=1e-4)


def test_any_executor_gives_the_same_results(tmp_path):
    runs = grid(QUICK, {"seed": [0, 1, 2]})
    with ThreadPoolExecutor(3) as threads:
        threaded = sweep(runs, tmp_path / "a", executor=threads, device="cpu")
    plain = sweep(runs, tmp_path / "b", workers=1, device="cpu")
    assert [r.scores for r in threaded] == [r.scores for r in plain]
    assert plain[0].scores != plain[1].scores


def test_a_crash_is_reported_and_retried(tmp_path, monkeypatch):
    runs = [replace(QUICK, methods=[Spec(toys.Crash)], method="mine"), QUICK]
    monkeypatch.setenv("TOY_CRASH", "1")
    results = sweep(runs, tmp_path, workers=1)
    assert [result.status for result in results] == ["crashed", "done"]
    assert "Failed: sites mine" in repr(report(results)) and "out of memory" in results[0].error
    monkeypatch.delenv("TOY_CRASH")
    assert [result.status for result in sweep(runs, tmp_path, workers=1)] == ["done", "done"]


def test_leave_one_out_from_a_grid(tmp_path):
    held_out = [["a"], ["b"], ["c"], ["a", "b"], ["a", "c"], ["b", "c"]]
    results = sweep(grid(QUICK, {"held_out": held_out}), tmp_path, workers=1)
    rows = report(results, "leave-one-out").rows
    assert [(row["domain"], row["n"]) for row in rows] == [("a", 72), ("b", 40), ("c", 56)]
    assert "hold out each training domain" in repr(report(results[:3], "leave-one-out"))


def test_regression_with_a_stock_fastai_callback(tmp_path):
    methods = [Spec("RVP"), Spec(GradientClip, max_norm=1.0)]
    data, optimizer = Spec(toys.sites, regression=True), Spec("torch.optim:RMSprop", lr=0.01)
    run = replace(QUICK, data=data, methods=methods, optimizer=optimizer, steps=100)
    (row,) = report(sweep([run], tmp_path)).rows
    assert row["accuracy"] is None and row["loss"] < 0.5  # predicting the mean gives 2


@pytest.mark.parametrize(
    "change, message",
    [
        (dict(held_out=["d"]), "Cannot hold out"),
        (dict(methods=[Spec("RVP", lamda=1)]), "lamda"),
        (dict(methods=[Spec("Rvp")]), "no data, model or method 'Rvp'"),
        (dict(optimizer=Spec("adam", momentum=0.9)), "momentum"),
        (dict(model=Spec("nowhere:net")), "Cannot import"),
    ],
)
def test_a_bad_last_run_stops_the_sweep_before_the_first(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        sweep([QUICK, replace(QUICK, **change)], tmp_path, workers=1)
    assert read_runs(tmp_path) == []
