"A GPU runs ahead of Python until something reads a value. No method may be that something."

import pytest
import torch
import toys
from fastai.callback.core import TrainEvalCallback
from fastai.data.core import DataLoaders
from fastai.learner import Learner
from fastai.optimizer import SGD
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from corr_ood import all as ood

METHODS = {
    "correlation": lambda: ood.CorrelationPenalty(1),
    "correlation mean": lambda: ood.CorrelationPenalty(1, reduction="mean"),
    "erm": ood.ERM,
    "groupdro": ood.GroupDRO,
    "groupdro exact": lambda: ood.GroupDRO(exact=True),
    "vrex": lambda: ood.VREx(unbiased=True),
    "mmrex": ood.MMREx,
    "rvp": lambda: ood.RVP(rescale=True),
    "rvp smooth": lambda: ood.RVP(1, smooth=0.1, unbiased=True),
    "elastic": ood.Elastic,
    "irm": ood.IRM,
    "irm split": lambda: ood.IRM(split=True),
}
# These return a Python value, or a tensor whose shape depends on the values.
READS = ("_local_scalar_dense", "equal", "is_nonzero", "nonzero", "unique", "masked_select")


def by_storage(values):
    tensors = (leaf for leaf in tree_leaves(values) if torch.is_tensor(leaf) and leaf.numel())
    return {tensor.untyped_storage().data_ptr(): tensor for tensor in tensors}


class ForbidReads(TorchDispatchMode):
    "Follows what is computed from `resident`, which a GPU would hold, and fails if it is read."

    def __init__(self, resident):
        super().__init__()
        self.resident = by_storage(resident)  # kept alive, so that no address is used again

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        if by_storage(args).keys() & self.resident.keys():
            assert not any(name in op.name() for name in READS), f"{op.name()} reads a value"
            self.resident |= by_storage(result)
        return result


class Batches(list):
    batch_domain = torch.arange(12) // 4


def learner(method, device="cpu"):
    batches = Batches([(torch.rand(12, 3, 28, 28).to(device), (torch.arange(12) % 3).to(device))])
    dls, model = DataLoaders(batches, [], device=device), ood.digit_net(3).to(device)
    cbs = [TrainEvalCallback(), method]  # without the Recorder, which reads every loss
    return Learner(dls, model, nn.CrossEntropyLoss(), SGD, cbs=cbs, default_cbs=False)


def fit_without_reading(learn):
    with ForbidReads([*learn.dls.train[0], *learn.model.parameters()]):
        learn.fit(2)


@pytest.mark.parametrize("name", METHODS)
def test_a_step_reads_no_value(name):
    learn = learner(METHODS[name]())
    fit_without_reading(learn)
    assert learn.cbs[-1].steps_done == 2


def test_a_method_that_reads_is_caught():
    class Peeks(ood.RiskCallback):
        def aggregate(self, risks):
            return risks[int(risks.argmax())]

    with pytest.raises(AssertionError, match="reads a value"):
        fit_without_reading(learner(Peeks()))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("name", METHODS)
def test_cuda_itself_sees_no_synchronisation(name):
    class Strict(TrainEvalCallback):
        def before_batch(self):
            torch.cuda.set_sync_debug_mode("error" if self.epoch else "default")

        def after_batch(self):
            torch.cuda.set_sync_debug_mode("default")

    learn = learner(METHODS[name](), "cuda")
    try:
        learn.fit(2, cbs=Strict())
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert learn.cbs[-1].steps_done == 2


class CountUploads(TorchFunctionMode):
    "Counts the moves of `host` tensors to a device. As on a GPU, each move makes a copy."

    def __init__(self, host):
        super().__init__()
        self.host, self.count = host, 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if func is torch.Tensor.to and any(args[0] is tensor for tensor in self.host):
            self.count += 1
            return result.clone()
        return result


SITES = toys.sites(0)


def kept_sites():
    return SITES


def test_a_run_uploads_each_split_once_however_often_it_scores(tmp_path):
    host = [t for splits in SITES.values() for s in splits.values() for t in (s.x, s.y)]
    run = ood.Run(ood.Spec(kept_sites), ood.Spec("mlp"), steps=5, held_out=["c"], eval_every=1)
    with CountUploads(host) as uploads:
        assert len(ood.execute(run, tmp_path, "cpu").steps) == 5
    assert uploads.count == len(host)
