"""Color assignment for a scene's objects, such that only the target has its color class."""

from dataclasses import replace

import numpy as np

from pushgrasp.core.colors import NEUTRAL_COLORS, TARGET_COLORS
from pushgrasp.scenes.scene import Color, Scene

_CLASS_NAMES = list(TARGET_COLORS)
_PALETTE = [*TARGET_COLORS.values(), *NEUTRAL_COLORS]


def assign_colors(scene: Scene, rng: np.random.Generator, same_colour: bool = False) -> Scene:
    """Return `scene` with a color for every block. An existing color stays unless it resembles the target's.

    Named objects keep their appearance, except that `same_colour` gives all but the target one color.
    """
    class_name = scene.target_color or _CLASS_NAMES[rng.integers(len(_CLASS_NAMES))]
    other_colors = [
        _PALETTE[index] for index in rng.permutation(len(_PALETTE)) if index != _CLASS_NAMES.index(class_name)
    ]
    bodies = []
    for index, body in enumerate(scene.bodies):
        color = body.color
        if same_colour and index != scene.target:
            color = other_colors[0]
        elif body.name:
            color = body.color
        elif index == scene.target:
            color = TARGET_COLORS[class_name]
        elif color is None or (scene.target is not None and _resembles_class(color, class_name)):
            color = other_colors[index % len(other_colors)]
        bodies.append(replace(body, color=color))
    has_named_target = isinstance(scene.target, int) and scene.bodies[scene.target].name
    return replace(scene, bodies=tuple(bodies), target_color=None if has_named_target else class_name)


def _resembles_class(color: Color, class_name: str) -> bool:
    """Return whether `class_name` is one of the two color classes nearest to `color` in hue."""
    if color in _PALETTE:
        return color == TARGET_COLORS[class_name]
    chroma = np.array([color, *TARGET_COLORS.values()], dtype=float)
    chroma -= chroma.mean(axis=1, keepdims=True)
    similarity = chroma[1:] @ chroma[0] / np.linalg.norm(chroma[1:], axis=1)
    return _CLASS_NAMES.index(class_name) in np.argsort(similarity)[-2:]
