"""Training of the belief over a hidden target's position."""
