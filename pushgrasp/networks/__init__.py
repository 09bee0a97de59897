"""Neural network modules, which depend only on tensors."""
