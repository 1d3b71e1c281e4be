"`refit_head` on the classifiers that people have, and on rows that it cannot use."

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.nn.utils import prune
from torch.utils.data import DataLoader, TensorDataset

import corr_ood.all as ood
from corr_ood.losses.tensors import main_output


def rows(n, classes=2, agree=None, width=4):
    "The class with noise, a clean shortcut, and noise. By default the groups are equal."
    y = torch.arange(n) % classes
    look = torch.arange(n) // classes % classes
    look = torch.where(torch.rand(n) < agree, y, look) if agree else look
    eye = torch.eye(classes)
    x = torch.cat([3 * eye[y] + torch.randn(n, classes), eye[look], torch.randn(n, width)], 1)
    return x, y, look


def worst(guess, y, look):
    right = pd.Series(np.asarray(guess) == y.numpy())
    return right.groupby([y.numpy(), look.numpy()]).mean().min()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def timm_net(name):
    return pytest.importorskip("timm").create_model(name, num_classes=2)


def torchvision_net():
    from torchvision.models.resnet import BasicBlock, ResNet

    return ResNet(BasicBlock, [1, 1, 1, 1], num_classes=2)


def fastai_net():
    from fastai.vision.learner import create_head

    return nn.Sequential(nn.Conv2d(3, 8, 3), create_head(8, 2, lin_ftrs=[32]))


def transformers_net():
    hf = pytest.importorskip("transformers")
    sizes = dict(hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2)
    return hf.ViTForImageClassification(hf.ViTConfig(image_size=16, patch_size=8, **sizes))


NETWORKS = {
    "timm": lambda: timm_net("test_resnet"),
    "torchvision": torchvision_net,
    "fastai": fastai_net,
    "transformers": transformers_net,
    "one logit": lambda: nn.Sequential(
        nn.Flatten(), nn.Linear(768, 9), nn.Linear(9, 1), nn.Flatten(0)
    ),
    "convolution": lambda: nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(3, 2, 1), nn.Flatten()),
    "softmax": lambda: nn.Sequential(
        nn.Conv2d(3, 8, 16), nn.Flatten(), nn.Linear(8, 2), nn.Softmax(1)
    ),
}


def pictures(n):
    "Red is the class, and blue the shortcut."
    _, y, look = rows(n)
    colours = torch.stack([2 * y - 1, 0 * y, 2 * look - 1], 1)
    return colours[:, :, None, None] + 0.1 * torch.randn(n, 3, 16, 16), y, look


@pytest.mark.parametrize("name", NETWORKS)
def test_only_the_last_layer_of_a_copy_changes_and_it_is_right(name):
    model = NETWORKS[name]().train()
    for parameter in model.parameters():  # timm starts residual branches at zero
        parameter.data += 0.01 * torch.randn_like(parameter)
    before = {key: value.clone() for key, value in model.state_dict().items()}
    mended = ood.refit_head(model, *pictures(40))
    assert type(mended) is type(model) and model.training and not mended.training
    assert all(value.equal(before[key]) for key, value in model.state_dict().items())
    changed = {
        k.rsplit(".", 1)[0] for k, v in mended.state_dict().items() if not v.equal(before[k])
    }
    assert len(changed) == 1 and not any(m._forward_hooks for m in mended.modules())

    model.load_state_dict(mended.state_dict())
    x, y, look = pictures(40)
    scores = main_output(model.eval()(x))
    assert worst(scores > 0 if scores.ndim == 1 else scores.argmax(1), y, look) > 0.9


def test_the_last_layer_may_be_called_by_keyword():
    class ByKeyword(nn.Sequential):
        def forward(self, x):
            return self[0](input=x)

    data, layer = rows(40), nn.Linear(8, 2)
    expected = ood.refit_head(layer, *data).weight
    assert ood.refit_head(ByKeyword(layer), *data)[0].weight.equal(expected)


def test_a_text_classifier_takes_its_tokenizers_dictionary():
    hf = pytest.importorskip("transformers")
    config = hf.DistilBertConfig(vocab_size=8, dim=16, hidden_dim=16, n_layers=1, n_heads=2)
    _, y, look = rows(72)
    ids = torch.stack([1 + y, 3 + look, torch.randint(5, 8, (72,))], 1)
    x = hf.BatchEncoding({"input_ids": ids, "attention_mask": torch.ones_like(ids)})
    mended = ood.refit_head(hf.DistilBertForSequenceClassification(config), x, y, look)
    assert mended(**x).logits.argmax(1).equal(y)


@pytest.mark.parametrize("classes", [2, 3])
def test_it_drops_the_shortcut_that_a_plain_fit_keeps(classes):
    (x, y, look), (new, truth, looks) = rows(900, classes, 0.8), rows(6000, classes)
    mended = ood.refit_head(nn.Linear(x.shape[1], classes), x, y, look)
    plain = worst(LogisticRegression().fit(x, y).predict(new), truth, looks)
    chances = mended(new).softmax(1).detach()
    assert worst(chances.argmax(1), truth, looks) > max(plain + 0.02, 0.92)
    right = (chances.argmax(1) == truth).float()
    assert abs(chances.amax(1).mean() - right.mean()) < 0.02


def test_every_way_of_giving_the_rows_gives_the_same_head():
    model, (x, y, look) = nn.Linear(8, 2), rows(48)
    names = pd.Series(np.array(["land", "water"])[look], index=range(48, 0, -1))
    ways = [
        (DataLoader(TensorDataset(x, look, y), 7),),
        (x.double().numpy(), y.tolist(), names),
        (x, y.float()[:, None], look.bool()),
    ]
    wanted = ood.refit_head(model, x, y, look).weight
    assert all(torch.allclose(ood.refit_head(model, *way).weight, wanted) for way in ways)


def test_rows_and_models_that_cannot_be_used_are_refused():
    model, (x, y, look) = nn.Linear(8, 2), rows(40)
    refusals = {
        "or one loader": (model, x, y),
        "of .x, attribute, y.": (model, DataLoader(TensorDataset(x, y), 8)),
        "each of 40 inputs": (model, x, y[1:], look),
        "none missing": (model, x, y, [None, *look[1:].tolist()]),
        "from 0 to 1; got 2": (model, x, y + 1, look),
        r"\[2\] have fewer": (nn.Linear(8, 3), x, y, look),
        "break that link": (model, x, y, y),
        "no rows": (model, []),
        "not finite": (model, x * torch.nan, y, look),
        "learn.model": ("model.pkl", x, y, look),
        "not the output": (nn.Sequential(model, nn.ReLU()), x, y, look),
        "pruned": (prune.l1_unstructured(nn.Linear(8, 2), "weight", 0.5), x, y, look),
    }
    for cause, arguments in refusals.items():
        with pytest.raises(ood.InputError, match=cause):
            ood.refit_head(*arguments)
    with pytest.warns(UserWarning, match="1 class-by-attribute group"):
        ood.refit_head(model, x, y, look * y)
