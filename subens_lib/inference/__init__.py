"""From trained members to predictions: calibration, the folded and stacked routes, and export."""
