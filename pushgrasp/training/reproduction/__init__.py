"""`pushgrasp reproduce`: the paper's training runs and tests, and their report."""
