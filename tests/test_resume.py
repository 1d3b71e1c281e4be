"Kills, full disks, damaged files and rival processes."

import errno
import random
import signal
import time
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import toys

from corr_ood.errors import InputError
from corr_ood.experiment.run import Run, Spec
from corr_ood.experiment.store import read_runs
from corr_ood.experiment.train import execute, load_model

RUN = toys.stateful_run()


def outcome(folder, run=RUN):
    (result,) = read_runs(folder, [run])
    return (folder / run.id / "model.safetensors").read_bytes(), result.logs, result.scores


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as in the subprocesses
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    execute(RUN, folder, "cpu")
    return outcome(folder)


def stop_at(step):
    def on_step(now):
        if now == step:
            raise KeyboardInterrupt

    return on_step


def saved_step(folder):
    path = folder / RUN.id / "checkpoint.pt"
    try:
        with path.open("rb") as file:
            return torch.load(file, weights_only=True)["progress"]["step"]
    except FileNotFoundError:
        return 0


def test_killed_runs_end_with_the_same_weights(tmp_path, spawn, wait_for, uninterrupted):
    rng = random.Random(0)
    for step, how in [(10, signal.SIGKILL), (50, signal.SIGINT), (85, signal.SIGKILL)]:
        process = spawn(toys.__file__, tmp_path, 1, 1)
        wait_for(lambda step=step: saved_step(tmp_path) >= step)
        time.sleep(rng.random() * 0.02)  # anywhere within a step, or within a write
        process.send_signal(how)
        assert process.wait() != 0
        assert read_runs(tmp_path)[0].status == "missing"
    last = spawn(toys.__file__, tmp_path, 1, 1)
    assert "Resuming" in last.communicate()[1]
    assert outcome(tmp_path) == uninterrupted
    names = {path.name for path in (tmp_path / RUN.id).iterdir()} - {".lock"}
    assert names == {"model.safetensors", "result.json"}


@pytest.mark.parametrize("step", [60, 61, 150])  # around the warm-up's end, and the very last
def test_resuming_at_awkward_steps(tmp_path, step, uninterrupted):
    with pytest.raises(KeyboardInterrupt):
        execute(RUN, tmp_path, "cpu", 0, stop_at(step))
    execute(RUN, tmp_path, "cpu")
    assert outcome(tmp_path) == uninterrupted


def test_a_full_disk_keeps_the_last_checkpoint(tmp_path, monkeypatch, uninterrupted):
    write = Path.write_bytes

    def fill_up(step):
        def half_write(path, content):
            write(path, content[:100])
            raise OSError(errno.ENOSPC, "No space left on device")

        if step == 30:
            monkeypatch.setattr(Path, "write_bytes", half_write)

    with pytest.raises(OSError, match="No space"):
        execute(RUN, tmp_path, "cpu", 0, fill_up)
    monkeypatch.undo()
    assert saved_step(tmp_path) == 29
    execute(RUN, tmp_path, "cpu")
    assert outcome(tmp_path) == uninterrupted


@pytest.mark.parametrize("name", ["checkpoint.pt", "result.json"])
def test_a_half_written_file_is_reported_and_redone(tmp_path, name, uninterrupted):
    with pytest.raises(KeyboardInterrupt):
        execute(RUN, tmp_path, "cpu", 0, stop_at(5))
    path = tmp_path / RUN.id / name
    path.write_bytes(path.read_bytes()[:2000] if path.exists() else b'{"format":1,"ru')
    with pytest.warns(UserWarning, match="damaged"):
        execute(RUN, tmp_path, "cpu")
    assert outcome(tmp_path) == uninterrupted


def test_two_processes_share_a_folder(tmp_path, spawn, uninterrupted):
    rivals = [spawn(toys.__file__, tmp_path, 1, 3) for _ in range(2)]
    messages = "".join(process.communicate()[1] for process in rivals)
    assert [process.returncode for process in rivals] == [0, 0]
    assert "another process has it" in messages and "Resuming" not in messages
    assert [result.status for result in read_runs(tmp_path)] == ["done"] * 3
    assert outcome(tmp_path) == uninterrupted


def test_changed_data_is_not_resumed_on(tmp_path, monkeypatch):
    with pytest.raises(KeyboardInterrupt):
        execute(RUN, tmp_path, "cpu", 0, stop_at(5))
    original = toys.sites
    monkeypatch.setattr(toys, "sites", lambda seed: torch.rand(1) and original(seed))
    with pytest.raises(InputError, match="data has changed"):
        execute(RUN, tmp_path, "cpu")


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_is_honoured_and_resumes(tmp_path, precision):
    full = replace(RUN, steps=12, keep="last")
    run = replace(full, precision=precision)
    assert execute(run, tmp_path / "a", "cpu").logs != execute(full, tmp_path, "cpu").logs
    with pytest.raises(KeyboardInterrupt):
        execute(run, tmp_path / "b", "cpu", 0, stop_at(9))
    execute(run, tmp_path / "b", "cpu")
    assert outcome(tmp_path / "a", run) == outcome(tmp_path / "b", run)


def test_a_convolutional_run_with_an_attack_resumes(tmp_path):
    methods = [Spec("PGD", eps=0.1, steps=1), Spec("CorrelationPenalty")]
    run = Run(Spec("cmnist", digits="bundled"), Spec("digit_net"), methods, 4, 8, eval_every=4)
    execute(run, tmp_path / "a", "cpu")
    with pytest.raises(KeyboardInterrupt):
        execute(run, tmp_path / "b", "cpu", 0, stop_at(3))
    execute(run, tmp_path / "b", "cpu")
    assert outcome(tmp_path / "a", run) == outcome(tmp_path / "b", run)


def test_a_saved_model_predicts_in_a_fresh_process(tmp_path, spawn):
    run = replace(RUN, model=Spec("mlp", hidden=[4]), steps=3)
    execute(run, tmp_path, "cpu")
    expected = load_model(tmp_path / run.id)(torch.ones(1, 6)).tolist()
    script = (
        "import sys, torch; from corr_ood.experiment.train import load_model;"
        f"assert load_model(sys.argv[1])(torch.ones(1, 6)).tolist() == {expected};"
        "assert 'toys' not in sys.modules"
    )
    assert spawn("-c", script, tmp_path / run.id).wait() == 0


def test_a_folder_cannot_name_code_to_import(tmp_path):
    run = replace(RUN, steps=3)
    execute(run, tmp_path, "cpu")
    with pytest.raises(InputError, match="Pass its Spec"):
        load_model(tmp_path / run.id)
    assert load_model(tmp_path / run.id, Spec(toys.network))(torch.ones(1, 6)).shape == (1, 2)
