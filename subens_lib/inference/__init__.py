"""Turns trained members into predictions: calibration, fast prediction, saving and export."""
