"""Simulator-independent scenes: shapes, files and generators."""
