"""Real pretrained models, as they come. They are downloaded, so these tests skip offline."""

import pytest
import torch
from conftest import pretrained, readme_program

from subens_lib import Recipe, SubEnsemble, advise, cut_points, metrics

MINILM, LAST = "sentence-transformers/all-MiniLM-L6-v2", "bert.encoder.layer.5"
WORDS = (["cat", "dog", "horse", "rabbit", "tiger", "sheep"], ["bus", "train", "truck", "bicycle", "boat", "tram"])
FRAMES = ("a {}", "I saw a {} today", "there is a {} at the end of our long street", "look at that {}")


@pytest.fixture(scope="module")
def minilm():
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    model = pretrained(transformers.AutoModelForSequenceClassification.from_pretrained, MINILM, num_labels=2)
    return model, pretrained(transformers.AutoTokenizer.from_pretrained, MINILM)


def batches(tokenizer, words):
    """One for each frame, so that they differ in length."""
    labels = torch.tensor([label for label, own in enumerate(WORDS) for _ in own[words]])
    texts = [[frame.format(word) for own in WORDS for word in own[words]] for frame in FRAMES]
    return [{**tokenizer(own, padding=True, return_tensors="pt"), "labels": labels} for own in texts]


def test_minilm_is_cut_as_it_is(minilm):
    model, tokenizer = minilm
    batch = tokenizer(
        ["short", "a text that makes the other need padding", "a third"], padding=True, return_tensors="pt"
    )
    points = cut_points(model, batch).set_index("cut")
    ensemble, calls = SubEnsemble(model, LAST, 3, example=batch), []
    assert ensemble.flops == points["trunk_flops"][LAST] + 3 * points["head_flops"][LAST]
    assert points["head_flops"][LAST] == pytest.approx(points["head_flops"].max() / 6, rel=0.1)
    assert not any("layer.4" in name for name in ensemble.heads.state_dict())
    ensemble.trunk.bert.encoder.layer[4].register_forward_hook(lambda *_: calls.append(1))
    with torch.no_grad():
        assert torch.equal(ensemble(batch)[0], model(**batch).logits) and calls == [1]
    alone = tokenizer(["short"], return_tensors="pt")
    torch.testing.assert_close(ensemble.predict(alone).probs, ensemble.predict(batch).probs[:1])
    with pytest.raises(ValueError, match=r"lacks .*attention_mask"):
        ensemble.predict({"input_ids": batch["input_ids"]})


def test_minilm_is_tuned_saved_and_loaded(minilm, caplog):
    model, tokenizer = minilm
    train, test = batches(tokenizer, slice(4)), batches(tokenizer, slice(4, None))
    ensemble = SubEnsemble(model, LAST, 2, example=train[0])
    ensemble.fit(train, recipe=Recipe(4, name="finetune"), warm_start=True, validation=test).save("e.safetensors")
    found, labels = SubEnsemble.load("e.safetensors", model).predict(test), torch.cat([b["labels"] for b in test])
    assert torch.equal(found.probs, ensemble.predict(test).probs) and metrics.error_pct(found.probs, labels) < 10
    ensemble.fit(train[0], recipe=Recipe(1), pretrained="trunk")
    assert "can destroy a pretrained model" in caplog.text


def test_advice_on_minilm(minilm):
    model, tokenizer = minilm
    train = batches(tokenizer, slice(None))
    budget = 1.3 * cut_points(model, train[2])["head_flops"].max()
    advice = advise(model, train, flops=budget, cuts=[LAST], max_members=2, recipe=Recipe(1, name="finetune"))
    assert advice.table["members"].tolist() == [1, 2] and advice.table["nll"].between(0, 1).all()


def test_the_readmes_pretrained_example(minilm):
    names = readme_program("transformers")
    assert names["ensemble"].predict(names["batch"]).labels == names["labels"]


def dinov2():
    transformers = pytest.importorskip("transformers")
    model = pretrained(transformers.AutoModelForImageClassification.from_pretrained, "facebook/dinov2-small")
    return model, "dinov2.encoder.layer.11", lambda x: {"pixel_values": x}, lambda x: model(x).logits


def resnet18():
    model = pretrained(pytest.importorskip("timm").create_model, "resnet18.a1_in1k", pretrained=True).eval()
    return model, "layer4.1", lambda x: x, model


@pytest.mark.parametrize("make", [dinov2, resnet18])
def test_an_image_model_is_cut_tuned_saved_and_loaded(make):
    model, cut, as_batch, plain = make()
    y = torch.arange(16) % 2
    stripes = (torch.arange(42) // 3 % 2).float().expand(3, 42, 42)
    x = torch.stack([stripes, stripes.mT])[y] + 0.1 * torch.rand(16, 3, 42, 42)
    assert cut in set(cut_points(model, as_batch(x))["cut"])
    with torch.no_grad():
        torch.testing.assert_close(SubEnsemble(model, cut, 1, as_batch(x))(as_batch(x[:2]))[0], plain(x[:2]))
    ensemble = SubEnsemble(model, cut, 2, as_batch(x), num_classes=2)
    ensemble.fit(as_batch(x), y, recipe=Recipe(4, 8, name="finetune", lr=1e-3), pretrained=True, warm_start=True)
    ensemble.save("e.safetensors")
    assert SubEnsemble.load("e.safetensors", model).predict(as_batch(x)).labels == y.tolist()
