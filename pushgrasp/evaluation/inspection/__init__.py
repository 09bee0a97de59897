"""Recording of episodes for the viewer, figures and exported arrays."""
