"""Calibration file formats: `documents` parses a file, and one module per calibration tool interprets it.

A tool's `read_lens(fields)` or `read_transform(fields)` returns None if `fields` are not in its format.
"""
