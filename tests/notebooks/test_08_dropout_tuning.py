import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from notebook_tools import ROOT, check_published, execute, known_results, sweep

from subens_lib.analysis import results, scores
from subens_lib.study.member_files import LABELS, Ensemble, MemberFiles
from subens_lib.study.outputs import Outputs

NAME = "08_dropout_tuning"


def tuning(mistakes, seeds, dataset="digits"):
    """Results on 100 examples. `mistakes[p][split]` maps each example that is missed to its wrong class's logit."""
    labels = dict.fromkeys(["validation", "test"], torch.zeros(100, dtype=torch.long))
    right = torch.tensor([1.0, 0.0]).repeat(2, 100, 1)
    folder = Path(known_results(NAME, {"DE": dict.fromkeys(labels, right)}, labels, dataset))
    about = MemberFiles(folder / "members-known").description | {"drop_probabilities": {"MC-Dropout": 0.5}}
    shutil.rmtree(folder / "members-known")

    ensembles = {p: Ensemble("MC-Dropout", f"p={p}", "head", "head", 9, 1, True, False, str(p)) for p in mistakes}
    members = MemberFiles.create(folder / "members-known", about, list(ensembles.values()))
    members.write(LABELS, labels, {})
    for p, ensemble in ensembles.items():
        logits = {split: right.clone() for split in labels}
        for split, missed in mistakes[p].items():
            logits[split][:, list(missed), 1] = torch.tensor(list(missed.values()), dtype=torch.float32)
        for seed in range(seeds):
            members.write(ensemble.slot(seed, 0), logits, {"samples": 2, "trunk": None, "digest": ""})

    provenance = results.Results(folder).provenance
    provenance["experiments"]["known"] |= {"cuts": {"MC-Dropout": "head"}, "largest": {"MC-Dropout": 2}, "seeds": seeds}
    table = scores.score_table(Outputs(members.folder, "known")).assign(experiment="known")
    results.replace(folder, {results.PROVENANCE: results.as_json(provenance), "metrics.csv": results.as_csv(table)})
    return str(folder)


def test_the_published_page_passes_its_choice_on_and_shows_the_short_run_of_cifar10():
    page = check_published(NAME)
    published = pd.read_csv(ROOT / f"figures/paper/{NAME}/choice.csv")
    pd.testing.assert_frame_equal(page.saved_tables["choice"], published, check_dtype=False)
    for row in published.query("chosen").itertuples():
        assert page.names["best_p"](page.names["study"].views[0], row.method) == row.p
    (figure_15,) = (panel.plot() for panel in page.panels if "Figure 15" in panel.plot().caption)
    assert "CIFAR-10: 5 epochs" in figure_15.caption


def test_p_is_chosen_on_the_validation_set_and_instances_that_agree_leave_the_variance_of_the_examples():
    mistakes = {
        0.1: {"validation": {0: 2, 1: 2}, "test": dict.fromkeys(range(9), 2)},
        0.5: {"validation": {2: 2, 3: 2, 4: 2}},
    }
    choice = execute(NAME, results=tuning(mistakes, seeds=3)).saved_tables["choice"].set_index("p")
    assert choice["chosen"].to_dict() == {0.1: True, 0.5: False}
    assert choice["in_use"].to_dict() == {0.1: False, 0.5: True}
    assert choice["validation_error_pct"].tolist() == pytest.approx([2, 3])
    half = 1.9842 * np.std([-100] * 2 + [100] * 3 + [0] * 95, ddof=1) / 10  # Student's t for 99 degrees of freedom
    assert choice.loc[0.5, ["above_best", "low", "high"]].tolist() == pytest.approx([1, 1 - half, 1 + half], abs=1e-3)


def test_the_nll_settles_a_tie_and_two_instances_give_no_interval():
    mistakes = {0.1: {"validation": {0: 9}}, 0.5: {"validation": {1: 2}}}
    page = execute(NAME, results=tuning(mistakes, seeds=2, dataset="cifar10"))
    choice = page.saved_tables["choice"].set_index("p")
    assert choice["chosen"].to_dict() == {0.1: False, 0.5: True}
    assert choice[["low", "high"]].isna().all(axis=None)
    assert {panel.plot().data.name for panel in page.panels} == {"known"}  # these results replace the short run


def test_the_short_run_opens_by_itself_and_says_how_to_get_its_intervals(capsys):
    assert execute(NAME, results="laptop").saved_tables["choice"].empty
    assert f"subens reproduce params/laptop/{NAME}.yaml" in capsys.readouterr().out


def test_a_tuning_of_one_p_with_one_instance():
    page = execute(NAME, profile="quick", drop_probabilities=[0.3], seeds=1, members=2, epochs=1, out="out")
    choice = pd.read_csv(f"out/quick/{NAME}/choice.csv")
    assert sorted(choice["method"]) == ["MC-DropConnect", "MC-Dropout"] and choice["chosen"].all()
    sweep(page.panels[0])
