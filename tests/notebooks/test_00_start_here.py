import json
import re

import pytest
import torch
from notebook_tools import ROOT, check_published, execute, known_results

NAME = "00_start_here"


def test_the_published_page():
    page = check_published(NAME)
    # The cost needs no members, so it is also drawn for a cut that was never trained.
    assert "SE-3 with M = 15 costs as much as 14.85 networks" in (
        page.panels[0].plot("CIFAR-10").move(cut="SE-3", members=15)
    )
    disagreement, heads = page.names["disagreement"], page.names["heads"]
    assert 2 * disagreement(heads, page.names["x_test"]) < disagreement(heads, page.names["unfamiliar"]) < 0.5


def test_no_jargon_shows_before_the_first_picture():
    cells = json.loads((ROOT / f"notebooks/{NAME}.ipynb").read_text())["cells"]
    first_picture = next(index for index, cell in enumerate(cells) if "study.explore(" in "".join(cell["source"]))
    visible = []
    for cell in cells[: first_picture + 1]:
        is_folded = cell["metadata"].get("jupyter", {}).get("source_hidden")
        visible += cell["source"][:1] if is_folded else cell["source"]  # a folded cell shows its first line
    assert not re.findall(r"profile|recipe|bfloat16|MC-|\w\.(?:npz|yaml|md)\b", "".join(visible), re.IGNORECASE)


def test_the_costs_and_errors_of_a_known_network():
    # Member 1 is wrong about 10 of the 40 images, and SE-1's heads copy it. DE's other members outvote it.
    first = torch.tensor([[2.0, 0.0]] * 30 + [[0.0, 2.0]] * 10)
    right = torch.tensor([[2.0, 0.0]] * 40)
    logits = {"SE-1": {"test": torch.stack([first] * 4)}, "DE": {"test": torch.stack([first, right, right])}}
    page = execute(NAME, results=known_results(NAME, logits, {"test": torch.zeros(40, dtype=torch.long)}))

    assert (page.saved_tables["blocks"]["flops"] / 1e6).tolist() == [30, 30, 30, 10]
    table = page.names["error_and_cost"](page.names["study"].views[0])
    assert table.index.tolist() == [("One network", 1), ("SE-1", 3), ("DE", 3)]
    assert table["error_pct"].tolist() == [25, 25, 0]
    assert table["cost in networks"].tolist() == pytest.approx([1, 1.2, 3])

    plot = page.panels[0].plot()
    assert "4.60 networks, or 46% of a deep ensemble" in plot.move(cut="SE-2", members=10)
    _, blocks, *bars = plot.figure.axes[0].collections
    assert len(blocks.get_paths()) == 2 + 2 * 10
    lengths = [sum(piece.get_extents().width for piece in bar.get_paths()) for bar in bars]
    assert [length / lengths[0] for length in lengths] == pytest.approx([1, 4.6, 10])
