"""Simulator back ends, rendering, and the simulated robot."""
