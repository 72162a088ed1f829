import pytest
import torch
from conftest import with_statistics
from hypothesis import given, settings
from hypothesis import strategies as st

from subens_lib import Recipe, SubEnsemble, cut_points, metrics, models
from subens_lib.cutting.cuts import split

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=10)
SCORES = (metrics.error_pct, metrics.nll, metrics.nll_one_vs_rest, metrics.brier, metrics.ece)


@seeded
@given(st.integers(1, 6), st.integers(1, 40), st.integers(2, 7), st.floats(0.1, 30))
def test_scores_ignore_the_order_of_members_and_examples(m, n, classes, scale):
    logits, labels, rows = scale * torch.randn(m, n, classes).double(), torch.randint(classes, (n,)), torch.randperm(n)
    shuffled = logits[torch.randperm(m)][:, rows]
    for score in SCORES:
        assert score(metrics.pool(shuffled), labels[rows]) == pytest.approx(score(metrics.pool(logits), labels))
    torch.testing.assert_close(metrics.mutual_information(shuffled), metrics.mutual_information(logits)[rows])


@seeded
@given(st.sampled_from([1, 2, 3, 4, "DE"]), st.integers(1, 30))
def test_predictions_ignore_the_batch_size(cut, size):
    x = torch.rand(30, 1, 8, 8)
    ensemble = with_statistics(SubEnsemble(models.digits_cnn(), cut, 3, x))
    parts = torch.cat([ensemble.predict(part).probs for part in x.split(size)])
    torch.testing.assert_close(parts, ensemble.predict(x).probs)


@seeded
@given(st.sampled_from([1, 2, 3, "DE"]), st.integers(1, 3), st.sampled_from([4, 17]))
def test_the_first_members_are_the_smaller_ensemble(cut, few, many):
    net, x, y = models.digits_cnn(), torch.rand(40, 1, 8, 8), torch.arange(40) % 10
    small, large = (SubEnsemble(net, cut, m, x).fit(x, y, recipe=Recipe(1, 16), device="cpu") for m in (few, many))
    assert torch.equal(small(x), large(x)[:few])


@pytest.mark.parametrize(
    ("build", "shape"), [(models.resnet20, (3, 8, 8)), (models.digits_cnn, (1, 8, 8)), (models.toy_mlp, (1,))]
)
def test_every_valid_cut_reproduces_the_network(build, shape):
    net, x = with_statistics(build()), torch.rand(3, *shape)
    cuts = cut_points(net, x)["cut"]
    assert len(cuts) > len(net)
    for cut in cuts:
        trunk, head = split(net, cut, x)
        assert torch.equal(head.eval()(trunk.eval()(x)), net(x)), cut
