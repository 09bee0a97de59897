"""The timings of `pushgrasp bench`."""
