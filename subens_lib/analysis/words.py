"""The words that a reader sees in place of a column's name: in a table's heading, on an axis or in a menu."""

WORDS = {
    "members": "M",
    "M = 1": "one network",
    "error_pct": "error (%)",
    "nll": "NLL",
    "nll_one_vs_rest": "one-vs-rest NLL",
    "ece": "ECE",
    "brier": "Brier score",
    "auroc": "AUROC",
    "mutual_information": "mutual information",
    "flops": "FLOPs",
    "mflops": "MFLOPs",
    "trunk_flops": "trunk's FLOPs",
    "head_flops": "head's FLOPs",
    "trunk_parameters": "trunk's parameters",
    "head_parameters": "head's parameters",
    "speedup": "times cheaper than DE",
}
