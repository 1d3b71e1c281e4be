"An image model that `compare` saved, as a plain module and through ONNX, against `predict`."

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from PIL import Image

import corr_ood.all as ood

TESTS, SIZE, TINY = Path(__file__).parent, 28, "facebook/dinov2-tiny"
CLASSES = ["a", "b", "c"]


@pytest.fixture
def photos(tmp_path, monkeypatch):
    "Class folders, beside a DINOv2 with random weights that needs no download."
    transformers = pytest.importorskip("transformers")
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    shape = dict(hidden_size=8, num_hidden_layers=1, num_attention_heads=2, image_size=42)
    transformers.Dinov2Model(transformers.Dinov2Config(**shape)).save_pretrained(TINY)
    rng = np.random.default_rng(0)
    for k, label in enumerate(CLASSES):
        Path("photos", label).mkdir(parents=True)
        for i in range(10):
            pixels = rng.integers(0, 150, (40, 33, 3)) + 100 * np.eye(3)[k]
            Image.fromarray(pixels.astype(np.uint8)).save(f"photos/{label}/{i}.png")
    return Path("photos")


def written(version, kind, **more):
    "A model folder as that release wrote it, with random weights."
    network = {
        "frozen": ood.Spec("mlp", hidden=[]),
        "finetune": ood.Spec("FineTuned", backbone=TINY),
        "scratch": ood.Spec("conv_net"),
    }[kind]
    n_in, n_out = [16] if kind == "frozen" else [3, SIZE, SIZE], 1 if "target" in more else 3
    (folder := Path("model")).mkdir()
    weights = network.build(n_in=tuple(n_in), n_out=n_out).state_dict()
    safetensors.torch.save_file(
        {k: w.contiguous() for k, w in weights.items()}, file := folder / "model.safetensors"
    )
    recipe = [dict(fill=0, mean=i / 50, scale=i, gaps=False) for i in range(16)]
    member = {"network": {"call": network.name, "with": dict(network.options)}}
    about = dict(format=version, n_in=n_in, n_out=n_out, classes=CLASSES, target=None, columns=[])
    about |= dict(method="erm", domains=["all"], missing=[], weights_sha256=ood.file_checksum(file))
    about["images"] = dict(size=SIZE, backbone=TINY if kind == "frozen" else None)
    about["recipe"] = recipe if kind == "frozen" else None
    about |= member if version == 1 else {"reading": 2, "members": [member]}
    (folder / "model.json").write_text(json.dumps(about | more))
    return folder


def pixels(answers):
    "By the guide's resize."
    images = [Image.open(path).resize((SIZE, SIZE), Image.BICUBIC) for path in answers.input]
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255


def assert_agrees(scores, answers, within=1e-5):
    chances = torch.as_tensor(scores).detach().softmax(1)
    np.testing.assert_allclose(chances, answers.filter(like="p_"), atol=within)


ADJUSTED = dict(adjustment=dict(slope=0.7, shift=[0.5, -1, 0], rows=30))


@pytest.mark.parametrize("kind", ["frozen", "finetune", "scratch"])
@pytest.mark.parametrize(("version", "more"), [(1, {}), (2, {}), (2, ADJUSTED)])
def test_released_models_give_predicts_probabilities(photos, kind, version, more):
    answers = ood.predict(folder := written(version, kind, **more), photos)
    state, model = torch.get_rng_state(), ood.load_model(folder)
    assert torch.equal(state, torch.get_rng_state()) and not model.training
    assert_agrees(model(pixels(answers)), answers)


def test_a_number_comes_in_its_own_units(photos):
    adjustment = dict(slope=0.5, shift=[2], rows=30)
    folder = written(2, "frozen", classes=[], target=[100, 10], adjustment=adjustment)
    answers = ood.predict(folder, photos)
    numbers = ood.load_model(folder)(pixels(answers)).detach()
    np.testing.assert_allclose(numbers, answers[["prediction"]], atol=1e-3)


def test_a_new_model_exports_to_onnx_as_the_guide_says(photos, monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.setattr("corr_ood.data.features.half_dtype", lambda device: torch.float32)
    quick = dict(steps=5, methods=["erm"], seeds=1, workers=1, quiet=True)
    ood.compare(photos, "study", backbone=TINY, size=SIZE, **quick)
    ood.recalibrate("study", photos, "adjusted")
    answers = ood.predict("adjusted", photos)
    guide = json.loads((TESTS.parent / "nbs/guides/own_images.ipynb").read_bytes())
    text = "".join(line for cell in guide["cells"] for line in cell["source"])
    names = dict(torch=torch, model=ood.load_model("adjusted"), x=pixels(answers))
    exec(re.search(r"```python\n(import onnxruntime.*?)```", text, re.S)[1], names)
    assert_agrees(names["scores"], answers, within=1e-4)
    assert_agrees(
        names["session"].run(None, {"images": names["x"][:1].numpy()})[0], answers[:1], 1e-4
    )


def test_a_cutoff_is_told_of(photos):
    shutil.rmtree(photos / "c")
    quick = dict(model="scratch", size=8, steps=2, methods=["erm"], seeds=1, workers=1, quiet=True)
    ood.compare(photos, "study", sensitivity=0.7, positive="a", **quick)
    with pytest.warns(UserWarning, match="answers 'a' when its probability is at least 0"):
        ood.load_model("study")


def test_risks_that_were_fitted_for_an_attribute_are_inside(photos):
    files = sorted(photos.glob("*/*.png"))
    table = pd.DataFrame({"file": list(map(str, files)), "class": [f.parent.name for f in files]})
    quick = dict(
        model="scratch", size=SIZE, steps=2, methods=["erm"], seeds=1, workers=1, quiet=True
    )
    ood.compare(table, "study", attribute=np.arange(30) % 2, **quick)
    answers = ood.predict("study", photos)
    with pytest.warns(UserWarning, match="weighted by"):
        assert_agrees(ood.load_model("study")(pixels(answers)).detach(), answers, within=1e-4)


def test_tables_and_strangers_backbones_are_refused(photos):
    with pytest.raises(ood.InputError, match="Use predict"):
        ood.load_model(TESTS / "released/format-2/model")
    folder = written(2, "frozen", images=dict(size=SIZE, backbone="timm/hf-hub:someone/net"))
    with pytest.raises(ood.InputError, match="If you trust it"):
        ood.load_model(folder)
