"""Paired comparison of evaluations, episode by episode."""
