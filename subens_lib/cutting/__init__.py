"""Where a network can be cut, the cut itself, fresh heads and FLOPs."""
