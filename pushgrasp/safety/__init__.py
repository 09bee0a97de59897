"""Signal temporal logic, and the shield that enforces it."""
