"""The table `metrics.csv`, which scores every method at every M."""

import math
from collections.abc import Iterator

import pandas as pd

from .. import metrics
from ..metrics.pooling import entropy_of
from ..study.outputs import Outputs


def score_table(outputs: Outputs) -> pd.DataFrame:
    """A row for each seed, method, split and M, with its FLOPs and its scores. docs/store.md lists the columns."""
    about = outputs.description
    experiment = {"dataset": about["dataset"], "profile": about["profile"], "recipe": about["recipe"]["name"]}
    scores_of_each_size = _classification_scores if about["classes"] else _regression_scores
    splits = [split for split in ("train", "validation", "test") if split in outputs.splits]
    rows = []
    for seed, repeat in enumerate(outputs.each_seed()):
        for name, ensemble in outputs.ensembles.items():
            method = {"method": ensemble.method, "variant": ensemble.variant}
            for split in splits:
                for m, scores in enumerate(scores_of_each_size(repeat, name, split), start=1):
                    size = {"members": m, "seed": seed, "flops": outputs.flops(name, m), "split": split}
                    rows.append(experiment | method | size | scores)
    return pd.DataFrame(rows)


def _classification_scores(outputs: Outputs, method: str, split: str) -> Iterator[dict[str, float]]:
    labels = outputs.labels(split)
    each = outputs.member_probs(method, split)
    # Running sums keep the work linear in M.
    summed_entropies = entropy_of(each).cumsum(0)
    for m, summed_probs in enumerate(each.cumsum_(0), start=1):
        probs = summed_probs / m
        aleatoric = summed_entropies[m - 1] / m
        per_example = metrics.per_example(probs, labels)
        per_example["aleatoric_entropy"] = aleatoric
        per_example["mutual_information"] = (entropy_of(probs) - aleatoric).clamp(min=0)
        scores = {name: float(values.mean()) for name, values in per_example.items()}
        yield scores | {"ece": metrics.ece(probs, labels)}


def _regression_scores(outputs: Outputs, method: str, split: str) -> Iterator[dict[str, float]]:
    targets = outputs.labels(split)
    means, variances = metrics.mean_and_variance(outputs.logits(method, split).double())
    for m in range(1, len(means) + 1):
        mean, variance = metrics.pool_gaussians(means[:m], variances[:m])
        nll = metrics.gaussian_nll(mean, variance, targets)
        yield {
            "nll": nll,
            "nll_no_constant": nll - 0.5 * math.log(2 * math.pi),
            "rmse": float((mean - targets).square().mean().sqrt()),
            "coverage_95": metrics.coverage(mean, variance, targets),
        }
