"""Persistent files: weights, training runs, results and datasets."""
