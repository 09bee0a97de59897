"""The installation checks of `pushgrasp doctor` and the timings of `pushgrasp bench`."""
