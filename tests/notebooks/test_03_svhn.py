import math

import pytest
import torch
from conftest import TINY
from notebook_tools import check_published, execute, known_results

from subens_lib.analysis.verdicts import TOO_SHORT

RIGHT, WRONG = [1.0, 0.0], [0.0, 1.0]


def test_the_published_page():
    page = check_published("03_svhn")
    table_4 = page.names["papers_table"](4, {"SE-2"}).loc["SE-2", 5]
    assert table_4.xs("paper", level=1).tolist() == [4.72, 0.38, 149, 3.08]
    assert table_4.xs("ours", level=1).tolist()[2:] == pytest.approx([148.714, 3.078], abs=1e-3)


def test_the_tables_of_members_whose_mistakes_are_known():
    # Member 1 is wrong about the first three of ten images. SE-1's heads copy it with logits three times as large.
    # DE's next two members repair two of those images and break another. Its fourth would repair the last one too.
    first = torch.tensor([WRONG] * 3 + [RIGHT] * 7)
    other, perfect = torch.tensor([RIGHT] * 2 + [WRONG] * 2 + [RIGHT] * 6), torch.tensor([RIGHT] * 10)
    logits = {
        "SE-1": {"test": torch.stack([first, 3 * first, 3 * first])},
        "DE": {"test": torch.stack([first, other, other, perfect])},
    }
    labels = {"test": torch.zeros(10, dtype=torch.long)}
    page = execute("03_svhn", results=known_results("03_svhn", logits, labels, epochs=2))
    svhn = page.names["svhn"]

    repairs = page.names["repairs"](svhn)
    assert repairs.index.tolist() == [(3, "SE-1"), (3, "DE")]
    assert repairs.to_numpy().tolist() == [[3, 0, 0, 3, 3], [3, 2, 1, 2, 1]]
    assert page.names["members_alone"](svhn)["spread of the logits"].tolist() == [1, 3, 1]

    one_network = 0.3 * math.log(1 + math.e) + 0.7 * math.log(1 + 1 / math.e)
    nlls = page.names["nll_by_size"](svhn, "SE-1")
    assert nlls["rescaled"].tolist() == pytest.approx([one_network] * 3)
    assert nlls["as trained"][3] > nlls["as trained"][2] > one_network

    row = page.saved_tables["beside_paper"].set_index(["method", "members"]).loc["SE-1", 3]
    assert [row["error_pct"], row["mflops"], row["speedup"]] == pytest.approx([30, 120, 2.5])
    assert set(page.names["papers_table"](4, {"SE-1"})["reason for a dash"]) == {"not in the paper"}
    gap = page.saved_tables["differences"].query("against == 'DE' and members == 3 and score == 'error_pct'")
    assert gap["difference"].tolist() == pytest.approx([10])
    assert set(page.names["intervals"](["SE-1"], ["DE"], "")["reading"]) == {TOO_SHORT}


def test_a_lone_cut_with_two_members_and_dropout(tmp_path):
    settings = TINY | {"cuts": ["SE-1"], "members": 2, "dropout_p": 0.3, "dropconnect_p": 0.3}
    page = execute("03_svhn", **settings, device="cpu", out=str(tmp_path))
    dropout = page.names["intervals"](page.names["dropout_methods"], ["SE-1", "SE-2"], "")
    assert set(dropout.index.droplevel("score")) == {("SE-1", 2, "MC-Dropout"), ("SE-1", 2, "MC-DropConnect")}
    saved = {path.name.split("-")[1] for path in tmp_path.rglob("figure-*.png")}
    assert saved == {"shared_mistakes", "quality", "rescaling", "gains", "against_de"}
