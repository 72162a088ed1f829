"""The measurements of docs/benchmarks.md. Run them from the checkout with `python -m benchmarks PART`."""
