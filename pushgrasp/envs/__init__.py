"""The simulated and real environments, and their Gymnasium interfaces."""
