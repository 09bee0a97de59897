"""Training of SegNet."""
