"""Conversion of camera frames to target masks and heightmaps."""
