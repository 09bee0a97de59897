"""The color classes that identify a target."""

TARGET_COLORS = {
    "red": (220, 40, 40),
    "orange": (245, 135, 25),
    "yellow": (240, 220, 45),
    "green": (55, 170, 70),
    "blue": (45, 130, 235),
    "indigo": (65, 45, 160),
    "violet": (195, 90, 215),
}
"""Nominal RGB of each class."""

NEUTRAL_COLORS = (
    (200, 200, 200),
    (130, 130, 135),
    (205, 185, 155),
    (125, 100, 85),
    (235, 232, 220),
    (90, 100, 105),
)
"""RGB of blocks that belong to no class."""
