"""The scores, the comparison and the verdicts that several notebooks share."""

import math

import numpy as np
import pytest
import torch
from conftest import ROOT, subens, write_params
from notebook_tools import known_results
from pytest import approx

from subens_lib import load_outputs, metrics
from subens_lib.analysis import paper, verdicts
from subens_lib.analysis.comparison import compare, estimate
from subens_lib.analysis.scores import score_table
from subens_lib.analysis.verdicts import FAILS, HOLDS, UNKNOWN


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """A short run with three seeds, a user's method and a Monte Carlo method."""
    folder = tmp_path_factory.mktemp("comparison")
    file = write_params(folder / "tiny.yaml", cuts="[SE-2, DE]", methods="[ideas:Smooth]", dropout_p=0.3, seeds=3)
    (folder / "ideas.py").write_text((ROOT / "params/quick/ideas.py").read_text())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SUBENS_STORE", str(folder / "store"))
        subens("train", file, "--out", folder / "out")
    return load_outputs("tiny", folder / "out/t")


def test_probs_are_the_mean_over_the_members_that_are_named(outputs):
    logits = outputs.logits("DE", "validation", seed=1).double()
    for members, rows in ((2, [0, 1]), (np.int64(1), [0]), ([0, 2], [0, 2]), ([2, 2, 1], [2, 2, 1]), (None, [0, 1, 2])):
        torch.testing.assert_close(outputs.probs("DE", members, "validation", seed=1), metrics.pool(logits[rows]))
    torch.testing.assert_close(outputs.each_seed()[1].member_probs("DE", "validation"), logits.softmax(-1))


@pytest.mark.parametrize("members", [0, 4, [], [3], [-1]])
def test_members_that_are_not_there_are_refused(outputs, members):
    with pytest.raises(ValueError, match="DE has 3 members"):
        outputs.probs("DE", members)


def test_changing_a_result_leaves_the_cache_alone(outputs):
    before = outputs.probs("DE", 1).clone()
    for tensor in (outputs.probs("DE", 1), outputs.member_probs("DE"), outputs.logits("DE"), outputs.labels()):
        tensor.zero_()
    assert torch.equal(outputs.probs("DE", 1), before) and outputs.labels().any() and outputs.logits("DE").any()


def test_the_blocks_add_up_to_the_network():
    blocks = load_outputs("03_svhn").blocks
    assert blocks["flops"].tolist() == [20_643_840, 28_311_552, 28_311_552, 14_155_776, 133_632]
    assert blocks["method"].tolist() == ["DE", "SE-4", "SE-3", "SE-2", "SE-1"]


def test_scores_and_flops(outputs):
    table = score_table(outputs).query("members == 3 and split == 'test' and seed == 2").set_index("method")
    logits = outputs.logits("DE", seed=2).double()
    assert table.loc["DE", "nll"] == approx(metrics.nll(metrics.pool(logits), outputs.labels()))
    assert table.loc["DE", "mutual_information"] == approx(float(metrics.mutual_information(logits).mean()))
    assert table.loc[["DE", "MC-Dropout"], "flops"].tolist() == [3 * 312_960, 312_960 + 2 * 640]


def test_a_tables_interval_is_the_public_one(outputs):
    one_seed = outputs.limited_to(dict.fromkeys(outputs.methods, 3), seeds=1)
    found = compare(one_seed).set_index(["method", "members", "score", "against"])
    expected = metrics.difference(outputs.logits("SE-2"), outputs.logits("DE"), outputs.labels())
    assert found.loc["SE-2", 3, "nll", "DE"].tolist() == approx(expected)


def test_monte_carlo_samples_are_compared_with_one_plain_network(outputs):
    found = compare(outputs).set_index(["method", "members", "score", "against"])
    gaps = [
        metrics.nll(run.probs("MC-Dropout"), run.labels()) - metrics.nll(run.probs("DE", 1), run.labels())
        for run in outputs.each_seed()
    ]
    assert found.loc["MC-Dropout", 3, "nll", "M = 1"].difference == approx(np.mean(gaps))


def test_seeds_are_paired(outputs):
    """Every cut starts from the same base network, so at M = 1 they do not differ, whatever the seeds do."""
    first, second = (estimate(outputs, cut, 1)["nll"] for cut in ("SE-2", "DE"))
    assert (first - second).interval() == (0, 0, 0) and first.interval().low < first.value


def test_an_interval_of_members_whose_errors_are_known():
    """Of 100 examples, the base network misses 10. DE's other members miss none, and SE-1's copy the base network."""
    right = torch.tensor([[5.0, 0.0]] * 100)
    base = torch.cat([right[:10].flip(1) / 5, right[10:]])
    logits = {"SE-1": {"test": torch.stack([base] * 4)}, "DE": {"test": torch.stack([base, right, right, right])}}
    known = load_outputs("known", known_results("02_mnist", logits, {"test": torch.zeros(100, dtype=torch.long)}))
    found = compare(known, sizes=[1]).set_index(["method", "members", "score", "against"])
    half = 1.9842 * np.std([100] * 10 + [0] * 90, ddof=1) / 10  # Student's t for 99 degrees of freedom
    assert found.loc["DE", 4, "error_pct", "M = 1"].tolist() == approx([-10, -10 - half, -10 + half], abs=1e-3)
    assert found.loc["SE-1", 4, "error_pct", "M = 1"].tolist() == [0, 0, 0]
    assert found.loc["SE-1", 4, "error_pct", "DE"].difference == approx(10)


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [(1, 2, HOLDS), (-2, -1, FAILS), (-1, 1, UNKNOWN), (math.nan, math.nan, UNKNOWN), (4e-7, 1, UNKNOWN)],
)
def test_a_rise(low, high, verdict):
    assert verdicts.verdict(low, high, least=0) == verdict


@pytest.mark.parametrize(
    ("method", "against", "withheld"),
    [
        ("SE-2", "DE", True),
        ("DE Smooth", "SE-2", True),
        ("SE-2", "DE Smooth", True),
        ("SE-2 Smooth", "DE", True),
        ("SE-2 Smooth", "SE-2", False),
        ("DE Smooth", "M = 1", False),
        ("MC-Dropout", "DE", False),
    ],
)
def test_a_short_run_withholds_the_verdict_against_de(outputs, method, against, withheld):
    assert verdicts.too_short_to_judge(outputs, method, against) == withheld


def test_a_full_length_run_is_judged_against_de():
    assert not verdicts.too_short_to_judge(load_outputs("03_svhn"), "SE-2", "DE")


def test_only_the_papers_own_network_is_set_beside_its_numbers():
    assert len(paper.classification({"dataset": "svhn", "network": "svhn_vgg"})) == 20
    assert paper.classification({"dataset": "svhn", "network": "my_nets:make"}).empty
