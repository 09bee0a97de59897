"""The episode loop, and the metrics, reports and comparisons that are built on it."""
