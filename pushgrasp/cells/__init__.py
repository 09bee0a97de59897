"""The built-in robot cells, and the loading of cell files."""
