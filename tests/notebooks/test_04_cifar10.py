import pytest
import torch
from conftest import TINY
from notebook_tools import check_published, execute, known_results

RIGHT, WRONG = [0.9, 0.1], [0.2, 0.8]


def test_the_published_page():
    page = check_published("04_cifar10")
    table_3 = page.names["table_3"](page.names["study"].views[0])
    row = table_3.loc["SE-1", 5]
    assert row.xs("paper", level=1).tolist() == [10.75, 0.57, 187, 2.19]
    assert row.xs("ours", level=1).tolist()[2:] == pytest.approx([186.489, 2.189], abs=1e-3)
    assert len(table_3) == 12
    for cut, m in table_3.index:
        is_trained = m <= page.names["cifar"].members(cut)
        assert table_3["reason for a dash"][cut, m] == ("" if is_trained else "not trained")


def test_the_tables_of_members_whose_mistakes_are_known():
    # Of ten images, the three members are wrong about four, one and one. No two share a mistake, and a member that is
    # right is surer than one that is wrong. So the ensemble makes no mistake from M = 2 on.
    probs = torch.tensor(
        [[WRONG if image in own else RIGHT for image in range(10)] for own in ([0, 1, 2, 3], [4], [5])]
    )
    labels = {"test": torch.zeros(10, dtype=torch.long)}
    page = execute("04_cifar10", results=known_results("04_cifar10", {"SE-2": {"test": probs.log()}}, labels))
    cifar, view = page.names["cifar"], page.names["study"].views[0]

    assert page.names["sources_of_the_gain"](cifar).loc["SE-2"].tolist() == pytest.approx([40, 20, 0, 20, 20])
    assert page.names["two_members"](cifar).to_numpy().tolist() == [[5, 5], [1, 1], [4, 4]]
    assert page.names["by_agreement"](cifar).to_numpy().ravel() == pytest.approx([4, 0.9, 1, 6, 2 / 3, 1])
    means = page.names["confidence_and_accuracy"](cifar, "SE-2")
    assert means.to_numpy().ravel() == pytest.approx([86, 60, 72.5, 100, 76, 100])
    bins = page.saved_tables["reliability"].query("members == 1")[["count", "confidence", "accuracy"]]
    assert bins.to_numpy().ravel() == pytest.approx([4, 0.8, 0, 6, 0.9, 1])

    row = page.saved_tables["beside_paper"].set_index("members").loc[3]
    assert [row["error_pct"], row["mflops"], row["speedup"]] == pytest.approx([0, 180, 300 / 180])
    assert page.saved_tables["differences"].query("score == 'error_pct'")["difference"].tolist() == [-40, -40]
    # The errors 8 + 10 / M follow the rule exactly.
    assert page.names["extrapolate"]({1: 18, 5: 10}, 5, 20) == pytest.approx(8.5)
    assert page.names["forecasts"](view).index.tolist() == [("ours", "SE-2")]


def test_a_deep_ensemble_alone_with_two_members_and_dropout(tmp_path):
    settings = TINY | {"cuts": ["DE"], "members": 2, "dropout_p": 0.1}
    page = execute("04_cifar10", **settings, device="cpu", out=str(tmp_path))
    table = page.saved_tables["beside_paper"]
    assert table[["method", "members", "speedup"]].to_numpy().tolist() == [["DE", 1, 1], ["DE", 2, 1]]
    assert table["error_pct_in_paper"].isna().all()
