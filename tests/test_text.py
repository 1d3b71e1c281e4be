"Text as an input, on a tiny encoder with random weights."

import io
import json
import shutil
import warnings

import numpy as np
import pandas as pd
import pytest
import torch

from corr_ood import all as ood
from corr_ood.data.texts import text_features

GOOD, BAD = ["great", "lovely", "superb"], ["awful", "poor", "dreadful"]
FILLER = "i think it was really quite so and then the very".split()
STRANGE = ["zebra", "quartz", "banjo"]
QUICK = dict(methods=["erm"], steps=60, seeds=1, workers=1, quiet=True)


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    "A folder with a one-layer BERT that reads 12 words."
    pytest.importorskip("sentence_transformers")
    import tokenizers
    import transformers

    words = ["[PAD]", "[UNK]", "query", ":", *GOOD, *BAD, *FILLER, *STRANGE]
    splitter = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: i for i, word in enumerate(words)}, "[UNK]")
    )
    splitter.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    splitter.post_processor = tokenizers.processors.TemplateProcessing(
        "[UNK] $A", special_tokens=[("[UNK]", 1)]
    )
    folder = tmp_path_factory.mktemp("encoder")
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=splitter, pad_token="[PAD]", unk_token="[UNK]", model_max_length=13
    ).save_pretrained(folder)
    torch.manual_seed(0)
    sizes = dict(hidden_size=32, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8)
    transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **sizes)).save_pretrained(
        folder
    )
    return str(folder)


def reviews(count, seed=0):
    rng = np.random.default_rng(seed)
    liked = rng.random(count) < 0.5
    texts = [" ".join([*rng.choice(FILLER, 6), rng.choice(GOOD if y else BAD)]) for y in liked]
    labels, source = np.where(liked, "yes", "no"), np.resize(["shop", "app"], count)
    return pd.DataFrame({"review": texts, "label": labels, "source": source})


def tokens_of(folder, text):
    import transformers

    ids = transformers.AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt").input_ids
    with torch.no_grad():
        return transformers.AutoModel.from_pretrained(folder)(ids).last_hidden_state[0].numpy()


def test_an_encoder_gets_its_own_pooling_and_prefix(encoder, tmp_path):
    texts = ["great", "i think it was awful", ""]
    mean = [tokens_of(encoder, text).mean(0) for text in texts]
    np.testing.assert_allclose(text_features(texts, encoder)[0], mean, atol=1e-5)

    other = shutil.copytree(encoder, tmp_path / "e5-small")
    parts = [("", "Transformer"), ("pool", "Pooling")]
    modules = [
        {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for i, (path, kind) in enumerate(parts)
    ]
    (other / "modules.json").write_text(json.dumps(modules))
    (other / "pool").mkdir()
    pooling = {"word_embedding_dimension": 32, "pooling_mode": "max"}
    (other / "pool/config.json").write_text(json.dumps(pooling))
    highest = [tokens_of(encoder, f"query: {text}").max(0) for text in texts]
    np.testing.assert_allclose(text_features(texts, str(other))[0], highest, atol=1e-5)


def test_long_texts_are_counted_and_the_cache_needs_no_encoder(encoder, monkeypatch):
    texts = ["so " * 12 + "great", "so " * 11 + "great", "so " * 12]
    vectors, cut = text_features(texts, encoder)
    assert cut.tolist() == [True, False, False]
    np.testing.assert_allclose(vectors[0], vectors[2], atol=1e-5)
    monkeypatch.setattr("corr_ood.data.texts._frozen", None)
    again = text_features(texts[::-1], encoder)
    assert (again[0] == vectors[::-1]).all() and again[1].tolist() == [False, False, True]


@pytest.fixture(scope="module")
def study(encoder, tmp_path_factory):
    table, folder = reviews(240), tmp_path_factory.mktemp("reviews")
    odd = [None, "😀😀", "很好，非常好", 'a "quote", and\na line', "so " * 40, "NA"]
    table.loc[:5, "review"] = odd
    table.loc[7, "review"] = "  " + table.review[6].upper()
    table.insert(0, "id", range(1000, 1240))
    table.to_csv(file := folder / "reviews.csv", index=False)
    return ood.compare(file, folder / "study", "label", "source", backbone=encoder, **QUICK)


def test_text_is_found_unasked_and_the_summary_says_what_happened(study):
    said = " ".join(study.summary)
    assert "from the text in 'review'" in said and "1 of 240 texts were cut short" in said
    page = (study.folder / "report.html").read_text("utf-8")
    assert "2 rows are the same as another, such as row 8 (source shop) and row 9" in page
    assert study.ranges["accuracy"].mean > 85
    assert len(pd.read_csv(study.folder / "held_out.csv")) == 240


def test_predict_takes_a_file_a_frame_or_a_list(study, encoder, tmp_path, cli):
    new = reviews(30, seed=1).set_axis(range(100, 130))
    new.loc[103, "review"] = None
    new.loc[104, "review"] = 'so, so "poor"; i think'
    answers = ood.predict(study.folder, new, backbone=encoder)
    assert (answers.prediction == new.label).mean() > 0.8
    pd.testing.assert_frame_equal(ood.predict(study.folder, new.review, backbone=encoder), answers)
    listed = ood.predict(study.folder, list(new.review), backbone=encoder)
    new[["review"]].to_csv(tmp_path / "new.csv", index=False)
    printed = cli("predict", study.folder, tmp_path / "new.csv", "--backbone", encoder)[1]
    for other in (listed, pd.read_csv(io.StringIO(printed))):
        assert other.p_yes.tolist() == pytest.approx(answers.p_yes.tolist(), abs=1e-4)
    with pytest.warns(UserWarning, match="1 of 2 texts were cut short"):
        ood.predict(study.folder, ["great " * 20, "poor"], backbone=encoder)
    with pytest.raises(ood.InputError, match="no column 'review'"):
        ood.predict(study.folder, new.rename(columns={"review": "title"}), backbone=encoder)
    with pytest.raises(ood.InputError, match="If you trust it"):
        ood.predict(study.folder, new)


def test_drift_and_recalibrate_read_text(study, encoder, tmp_path):
    assert ood.drift(study.folder, reviews(60, seed=2), backbone=encoder).empty
    strange = [" ".join(STRANGE[: 1 + i % 3] * 3) for i in range(60)]
    assert "new texts are unlike" in ood.drift(study.folder, strange, backbone=encoder).finding[0]
    new = reviews(200, seed=3)
    new.loc[np.arange(200) % 2 == 0, "label"] = "yes"
    with warnings.catch_warnings(action="ignore"):
        adjusted = ood.recalibrate(study.folder, new, tmp_path / "new", backbone=encoder)
    before, after = (ood.predict(m, new, backbone=encoder).p_yes for m in (study.folder, adjusted))
    share = (new.label == "yes").mean()
    assert abs(after.mean() - share) < 0.07 < abs(before.mean() - share)


def test_beside_other_columns_text_is_used_only_when_named(encoder, tmp_path):
    table = reviews(240).assign(price=np.random.default_rng(5).normal(size=240))
    table["stars"] = 2 * (table.pop("label") == "yes") + table.price
    roles = dict(target="stars", domain="source", model="linear", **QUICK)
    without = ood.compare(table, tmp_path / "a", **roles)
    assert any("'review' is left out" in line and "--text" in line for line in without.summary)
    both = ood.compare(table, tmp_path / "b", text="Review", backbone=encoder, **roles)
    assert "the text in 'review' and 1 column" in both.summary[0]
    assert both.ranges["rmse"].mean < 0.6 < 0.9 < without.ranges["rmse"].mean
    with pytest.warns(UserWarning, match="'price' is far outside"):
        ood.predict(both.folder, table.assign(price=1e3), backbone=encoder)


def test_what_counts_as_text():
    table = reviews(100)
    listed = ood.read_problem(list(table.review), table.label)
    assert list(listed.texts["text"]) == list(table.review) and not listed.images
    two = ood.read_problem(table.assign(title=table.review.str[::-1]), "label", "source")
    assert list(two.texts) == ["review", "title"]
    intents = ood.read_problem(table[["review"]].assign(intent=np.arange(100) % 50), "intent")
    assert len(intents.classes) == 50
    with pytest.raises(ood.InputError, match="If 'review' holds text, name it in text"):
        ood.read_problem(table.assign(review=[f"w{i}" for i in range(100)]), "label", "source")
    with pytest.raises(ood.InputError, match="another role"):
        ood.read_problem(table, "label", text="label")
