from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import write_params
from notebook_tools import check_published, execute, known_results, sweep


def test_the_published_page():
    check_published("07_correlation")


def test_the_tables_of_members_whose_likeness_is_known():
    # Every member is sure of one of two classes, and names each for half of the 80 images. Each later member of DE
    # flips eight images of its own. So it differs from member 1 on 10% of the images and from the others on 20%, and
    # two members that differ on a share d correlate by 1 - 2d. SE-1's heads copy member 1.
    classes = (torch.arange(80) % 2).repeat(4, 1)
    for member in (1, 2, 3):
        classes[member, 8 * member : 8 * member + 8] ^= 1
    deep = 30.0 * torch.nn.functional.one_hot(classes)
    logits = {"SE-1": {"test": deep[[0, 0, 0]]}, "DE": {"test": deep}}
    page = execute("07_correlation", results=known_results("07_correlation", logits, {"test": classes[0]}))

    pairs = page.saved_tables["pairs"].set_index(["method", "first", "second"])[["correlation", "disagreement_pct"]]
    assert pairs.loc["DE", 1, 3].tolist() == pytest.approx([0.8, 10])
    assert pairs.loc["DE", 4, 2].tolist() == pytest.approx([0.6, 20])
    # The mean of members 1 and 2 has the variance 0.9, and its covariance with member 3 is 0.7.
    at_three = {"newcomer": 0.7 / 0.9**0.5, "pairwise": 2.2 / 3, "disagreement_pct": 40 / 3}
    measures = page.saved_tables["correlation"].set_index(["method", "members"])[list(at_three)]
    assert measures.loc["DE", 3].to_dict() == pytest.approx(at_three)

    differences = page.saved_tables["differences"].query("method == 'DE' and members == 3")
    for against, reference in {"M = 2": [0.8, 0.8, 10], "SE-1": [1, 1, 0]}.items():
        found = differences[differences["against"] == against].set_index("score")["difference"]
        assert found[list(at_three)].tolist() == pytest.approx(np.subtract([*at_three.values()], reference))
    # One pair gives the means over pairs no interval. The newcomer has one, from the members that take its place.
    assert differences.dropna().query("against == 'M = 2'")["score"].tolist() == ["newcomer"]
    # Every disagreement is between two certain members.
    assert page.names["size_of_a_disagreement"](deep.softmax(-1)) == pytest.approx(2)
    for panel in page.panels:
        sweep(panel)


def test_an_interval_stays_within_what_the_measure_can_differ_by():
    # Member 2 copies member 1, and member 3 always contradicts them. So leaving out a member changes everything.
    classes = torch.arange(20) % 4
    deep = 30.0 * torch.nn.functional.one_hot(torch.stack([classes, classes, 3 - classes]))
    logits = {"SE-1": {"test": deep[[0, 0, 0]]}, "DE": {"test": deep}}
    page = execute("07_correlation", results=known_results("07_correlation", logits, {"test": classes}))
    rows = page.saved_tables["differences"].query("method == 'DE' and members == 3 and against == 'SE-1'")
    ends = rows.set_index("score")[["low", "high"]]
    assert ends.loc["disagreement_pct"].tolist() == [-100, 100] and ends.loc["pairwise"].tolist() == [-2, 2]
    assert ends.loc["newcomer", "low"] == -2


def test_a_trained_run_with_a_lone_cut_of_two_members_and_two_seeds():
    Path("notebooks").mkdir()  # this makes the working folder a study
    write_params(Path("params/t/mine.yaml"), cuts=["SE-1"], members=2, seeds=2, dropout_p=0.3)
    Path("params/t/07_correlation.yaml").write_text("profile: t\nexperiments: [mine]\n")
    page = execute("07_correlation", profile="t")
    outputs = page.names["study"].outputs()
    by_seed = [np.corrcoef(run.member_probs("SE-1").flatten(1).numpy())[0, 1] for run in outputs.each_seed()]
    (row,) = page.saved_tables["correlation"].itertuples()
    assert by_seed[0] != by_seed[1] and [row.newcomer, row.pairwise] == pytest.approx([np.mean(by_seed)] * 2)
    assert page.saved_tables["differences"].empty
    for panel in page.panels:
        sweep(panel)
