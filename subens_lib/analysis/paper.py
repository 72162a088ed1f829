"""The numbers that the paper reports. They are shown beside ours, and never mixed into our tables.

From Tables 2 to 5 and Appendix H of M. Valdenegro-Toro, "Sub-Ensembles for Fast Uncertainty Estimation in Neural
Networks", ICCV Workshops 2023.
"""

from collections.abc import Mapping
from typing import Any

import pandas as pd

# For M = 1, 5, 10 and 15: the error in percent, the one-vs-rest NLL, the MFLOPs and the saving in FLOPs over DE.
# fmt: off
_CLASSIFICATION = {
    ("cifar10", "DE"): ((13.79, 8.21, 7.68, 7.41), (0.78, 0.49, 0.48, 0.48),
        (82, 410, 820, 1200), (1.00, 1.00, 1.00, 1.00)),
    ("cifar10", "SE-1"): ((14.74, 10.75, 10.03, 9.69), (0.87, 0.57, 0.53, 0.52),
        (82, 187, 319, 450), (1.00, 2.19, 2.58, 2.74)),
    ("cifar10", "SE-2"): ((15.04, 9.27, 8.66, 8.40), (0.95, 0.51, 0.49, 0.48),
        (82, 292, 555, 819), (1.00, 1.40, 1.48, 1.50)),
    ("svhn", "DE"): ((5.58, 3.98, 3.72, 3.63), (0.55, 0.29, 0.27, 0.26),
        (92, 459, 918, 1400), (1.00, 1.00, 1.00, 1.00)),
    ("svhn", "SE-1"): ((5.86, 5.21, 5.16, 5.19), (0.59, 0.57, 0.58, 0.58),
        (92, 92, 93, 94), (1.00, 4.97, 9.87, 14.70)),
    ("svhn", "SE-2"): ((5.54, 4.72, 4.58, 4.54), (0.54, 0.38, 0.36, 0.35),
        (92, 149, 221, 292), (1.00, 3.08, 4.16, 4.72)),
    ("svhn", "SE-3"): ((6.48, 4.33, 4.09, 4.06), (0.65, 0.32, 0.29, 0.28),
        (92, 262, 476, 689), (1.00, 1.75, 1.93, 2.00)),
    ("svhn", "SE-4"): ((6.47, 4.23, 4.05, 3.93), (0.66, 0.31, 0.28, 0.27),
        (92, 376, 731, 1100), (1.00, 1.22, 1.26, 1.27)),
}
# fmt: on
# For M = 1, 5 and 15: the training and the test NLL, without the constant.
_REGRESSION = {
    "SE-1": ((-2.20, -2.33, -2.34), (116.8, 5.2, 2.5)),
    "SE-2": ((-2.01, -2.22, -2.25), (195.1, 1.46, 0.42)),
    "DE": ((-2.23, -2.22, -2.17), (2409.7, 0.7, 0.5)),
}
DROP_PROBABILITIES = {
    ("svhn", "MC-Dropout"): 0.5,
    ("svhn", "MC-DropConnect"): 0.4,
    ("cifar10", "MC-Dropout"): 0.1,
    ("cifar10", "MC-DropConnect"): 0.1,
}
NETWORKS = {"cifar10": "resnet20", "svhn": "svhn_vgg"}
EPOCHS = {"cifar10": 100}
USUAL_EPOCHS = 30


def is_shorter_run(run: Mapping[str, Any]) -> bool:
    """Whether a run, described by its `dataset` and `recipe`, has fewer epochs than the paper's."""
    return bool(run["recipe"]["epochs"] < EPOCHS.get(run["dataset"], USUAL_EPOCHS))


def classification(run: Mapping[str, Any]) -> pd.DataFrame:
    """The rows of Tables 3 to 5 for a run's `dataset`. It is empty unless the paper has that data and that `network`.

    `run` is `outputs.description` or `view.about`. The table has a row for each `method` and number of `members`.
    """
    rows = [
        (method, *row)
        for (name, method), columns in _CLASSIFICATION.items()
        if name == run["dataset"] and NETWORKS[name] == run["network"]
        for row in zip((1, 5, 10, 15), *columns, strict=True)
    ]
    return pd.DataFrame(rows, columns=["method", "members", "error_pct", "nll_one_vs_rest", "mflops", "speedup"])


def regression() -> pd.DataFrame:
    """Table 2: the `train` and `test` NLL of the toy problem, without its constant, for each `method` and M."""
    rows = [(method, *row) for method, columns in _REGRESSION.items() for row in zip((1, 5, 15), *columns, strict=True)]
    return pd.DataFrame(rows, columns=["method", "members", "train", "test"])
