"""Scores of a classifier, and the calibration that validation classes choose."""
