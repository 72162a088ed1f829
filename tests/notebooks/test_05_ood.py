import pytest
import torch
from notebook_tools import check_published, execute, known_results, sweep

SURE_OF_0, SURE_OF_1, UNSURE = [20.0, 0.0], [0.0, 20.0], [0.0, 0.0]


def test_the_published_page():
    check_published("05_ood")


def test_the_tables_of_members_whose_aurocs_are_known():
    # Member 1 is unsure about half of the OOD images, and as sure about the rest as about the ID images. Those ties
    # count half, so its AUROC is 0.75. SE-1's heads copy it. DE's other members contradict it on the ties.
    inside = torch.tensor([[SURE_OF_0] * 40] * 3)
    first, contrary = torch.tensor([UNSURE, SURE_OF_0] * 20), torch.tensor([UNSURE, SURE_OF_1] * 20)
    logits = {
        "SE-1": {"test": inside, "ood": torch.stack([first] * 3), "ood_unscaled": 9 * inside},
        "DE": {"test": inside, "ood": torch.stack([first, contrary, contrary]), "ood_unscaled": 9 * inside},
    }
    labels = dict.fromkeys(logits["DE"], torch.zeros(40, dtype=torch.long))
    page = execute("05_ood", results=known_results("05_ood", logits, labels))

    aurocs = page.saved_tables["detection"].set_index(["score", "method", "members"])["auroc"]
    for score in ("entropy", "max_probability"):
        assert [aurocs[score, "DE", 1], aurocs[score, "SE-1", 3], aurocs[score, "DE", 3]] == [0.75, 0.75, 1]
    assert aurocs["mutual_information", "DE", 1] == 0.5
    gains = page.saved_tables["differences"].query("against == 'M = 1'").set_index(["score", "method"])["difference"]
    assert [gains["entropy", "SE-1"], gains["entropy", "DE"]] == pytest.approx([0, 0.25])
    # The unscaled images are more certain than any ID image, though every top probability rounds to 1.
    assert page.names["auroc_by_size"](page.names["study"].outputs(), "DE", "ood_unscaled").tolist() == [0, 0, 0]
    for panel in page.panels:
        sweep(panel)
