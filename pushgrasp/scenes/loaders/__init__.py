"""Object files: `discovery` selects them, and each format's reader returns an `ObjectModel`."""
