"""What the tables' columns are called where people read them: in headings, on axes and in claims."""

WORDS = {
    "members": "M",
    "error_pct": "error (%)",
    "paper_error_pct": "the paper's error (%)",
    "nll": "NLL",
    "nll_one_vs_rest": "one-vs-rest NLL",
    "ece": "ECE",
    "brier": "Brier score",
    "auroc": "AUROC",
    "aupr": "AUPR",
    "fpr_at_95_tpr": "FPR95",
    "max_probability": "maximum probability",
    "mutual_information": "mutual information",
    "disagreement_pct": "disagreement (%)",
    "pairwise": "correlation of pairs",
    "newcomer": "correlation of the newest member",
    "mean_accuracy_pct": "mean accuracy (%)",
    "coverage_95": "inside the 95% band",
    "kept_id": "ID inputs kept",
    "kept_ood": "OOD inputs kept",
    "gain_kept": "share of DE's gain",
    "flops": "FLOPs",
    "mflops": "MFLOPs",
    "trunk_flops": "trunk's FLOPs",
    "head_flops": "head's FLOPs",
    "trunk_parameters": "trunk's parameters",
    "head_parameters": "head's parameters",
    "speedup": "times cheaper than DE",
    "interval": "the interval covers",
}


def of_score(score: str) -> str:
    """In `differences.csv`, a measure of doubt stands for its AUROC."""
    if score == "entropy_unscaled":
        return "AUROC with OOD unscaled"
    if score in ("entropy", "max_probability", "mutual_information"):
        return f"AUROC by {WORDS.get(score, score)}"
    return WORDS.get(score, score)


def of_reference(against: str) -> str:
    return "one network" if against == "M = 1" else against
