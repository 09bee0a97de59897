"""Generated everyday objects at true size, each built from a few convex parts. Lengths are meters."""

import colorsys
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from pushgrasp.scenes.scene import Body
from pushgrasp.scenes.shapes import (
    Shape,
    compute_arc_points,
    compute_box_corners,
    compute_sphere_points,
    create_sphere,
    extrude_outline,
)
from pushgrasp.scenes.solids import (
    build_cuboid,
    build_cylinder,
    build_ring,
    build_shape,
    build_vessel,
    revolve_profile,
    sweep_section,
)

MASS_RANGE = (0.003, 0.9)
"""The minimum and maximum mass, in kilograms."""
FRICTION_RANGE = (0.35, 1.0)

Rng = np.random.Generator


def generate_objects(rng: Rng, count: int, kinds: Sequence[str] | None = None) -> tuple[Body, ...]:
    """Return `count` objects at the origin, named like `mug-07`, from `kinds` in proportion to their weights.

    `kinds` are keys of `KINDS`, by default all.
    """
    names = list(kinds or KINDS)
    cumulative_weights = np.cumsum([KINDS[name][1] for name in names])
    kind_indices = np.searchsorted(
        cumulative_weights, (np.arange(count) + rng.random()) / count * cumulative_weights[-1]
    )
    return tuple(_generate_object(rng, names[kind], number) for number, kind in enumerate(kind_indices))


def _generate_object(rng: Rng, kind: str, number: int) -> Body:
    generate_shape, _, densities = KINDS[kind]
    shape = replace(generate_shape(rng), name=kind)
    max_mass = MASS_RANGE[1] * rng.uniform(0.5, 1)
    mass = float(np.clip(_sample_log_uniform(rng, *densities) * shape.volume, MASS_RANGE[0], max_mass))
    rgb = colorsys.hsv_to_rgb(rng.random(), rng.uniform(0.05, 0.9), rng.uniform(0.35, 0.95))
    red, green, blue = (round(255 * value) for value in rgb)
    return Body(
        shape,
        np.array([0, 0, 0, 0, 0, 0, 1.0]),
        color=(red, green, blue),
        mass=mass,
        friction=rng.uniform(*FRICTION_RANGE),
        name=f"{kind}-{number:02d}",
    )


def _sample_log_uniform(rng: Rng, low: float, high: float) -> float:
    """Return a log-uniform sample between `low` and `high`."""
    return float(low * (high / low) ** rng.random())


def _generate_box(rng: Rng) -> Shape:
    width = rng.uniform(0.03, 0.1)
    extent = (max(width * rng.uniform(0.3, 1), 0.015), width, min(width * rng.uniform(1, 2.2), 0.2))
    if rng.random() < 0.7:
        return build_cuboid(*extent)
    # A tin or a tub has rounded corners and an optional taper.
    rounding = extent[0] * rng.uniform(0.15, 0.45)
    corners = compute_arc_points(1.0, np.add.outer([0, 90, 180, 270], [0.1, 45, 89.9]).ravel())
    outline = np.sign(corners) * (np.divide(extent[::2], 2) - rounding) + rounding * corners
    tin = extrude_outline(outline, 2, width)
    tin[:12, :2] *= rng.choice([1, rng.uniform(0.7, 1)])
    return build_shape([tin])


def _generate_carton(rng: Rng) -> Shape:
    width = rng.uniform(0.06, 0.1) if rng.random() < 0.75 else rng.uniform(0.1, 0.17)
    return build_cuboid(rng.uniform(0.025, min(width, 0.1)), width, rng.uniform(max(width, 0.11), 0.22))


def _generate_can(rng: Rng) -> Shape:
    diameter = rng.uniform(0.035, 0.104)
    return build_cylinder(diameter, float(np.clip(diameter * _sample_log_uniform(rng, 0.3, 2.6), 0.02, 0.2)))


def _generate_bottle(rng: Rng) -> Shape:
    radius, neck = rng.uniform(0.018, 0.052), rng.uniform(0.009, 0.02)
    height = min(radius * rng.uniform(3.2, 7), 0.26)
    shoulder, collar = height * rng.uniform(0.5, 0.75), height * rng.uniform(0.78, 0.92)
    angles = np.arange(0, 360, 30)
    profile = [(radius * rng.uniform(0.85, 1), 0), (radius, shoulder), (min(neck, 0.7 * radius), collar)]
    body = revolve_profile(profile, angles) * (1, rng.choice([1, rng.uniform(0.5, 0.9)]), 1)
    cap = revolve_profile(
        [(profile[2][0], collar), (profile[2][0] * rng.uniform(0.5, 1), height)], angles[::2]
    )
    return build_shape([cap, body], rolls=True, mass_offset=rng.uniform(0, 0.3))


def _generate_ball(rng: Rng) -> Shape:
    return create_sphere("", rng.uniform(0.012, 0.05))


def _generate_fruit(rng: Rng) -> Shape:
    points, radius = compute_sphere_points(56), rng.uniform(0.015, 0.046)
    points[:, :2] *= 1 - rng.choice([0, rng.uniform(0, 0.4)]) * points[:, 2:]
    return build_shape(
        [points * radius * (1, rng.uniform(0.8, 1), _sample_log_uniform(rng, 0.7, 1.8))], rolls=True
    )


def _generate_cup(rng: Rng) -> Shape:
    radius = rng.uniform(0.022, 0.055)
    profile = [(radius * rng.uniform(0.6, 1), 0), (radius, radius * rng.uniform(1.3, 3))]
    return build_shape(build_vessel(profile, rng.uniform(0.002, 0.004), 10), rolls=True)


def _generate_mug(rng: Rng) -> Shape:
    radius, height = rng.uniform(0.032, 0.052), rng.uniform(0.06, 0.12)
    ring = build_ring(
        height * rng.uniform(0.25, 0.35), rng.uniform(0.005, 0.009), rng.uniform(0.008, 0.018), -90, 180
    )
    handle = [part[:, [0, 2, 1]] + (0.93 * radius, 0, height / 2) for part in ring]
    body = build_vessel([(radius * rng.uniform(0.9, 1), 0), (radius, height)], rng.uniform(0.003, 0.006), 10)
    return build_shape(body + handle, rolls=True)


def _generate_bowl(rng: Rng) -> Shape:
    radius = rng.uniform(0.045, 0.1)
    height, foot = radius * rng.uniform(0.45, 0.95), radius * rng.uniform(0.4, 0.75)
    bulge = [(foot + (radius - foot) * rng.uniform(0.6, 0.85), 0.4 * height)] * (rng.random() < 0.5)
    return build_shape(
        build_vessel([(foot, 0), *bulge, (radius, height)], rng.uniform(0.002, 0.005), 12 - 2 * len(bulge))
    )


def _generate_dish(rng: Rng) -> Shape:
    radius, height = rng.uniform(0.04, 0.11), rng.uniform(0.015, 0.035)
    profile = [(max(radius - height * rng.uniform(0.1, 1.5), radius / 2), 0), (radius, height)]
    parts = build_vessel(profile, rng.uniform(0.002, 0.005), int(rng.choice([4, 12], p=[0.3, 0.7])))
    return build_shape([part * (1, 1 if len(parts) > 5 else 0.7, 1) for part in parts])


def _generate_tool(rng: Rng) -> Shape:
    """Return a handle with a collinear shaft, blade or broad head."""
    handle_width, length, head_length = (
        _sample_log_uniform(rng, 0.01, 0.036),
        rng.uniform(0.06, 0.13),
        rng.uniform(0.03, 0.13),
    )
    handle_height = handle_width * rng.choice([1, rng.uniform(0.3, 0.9)])
    handle = sweep_section(np.array([(-length, 0), (0, 0)]), handle_width, handle_height, 8)
    width = _sample_log_uniform(rng, 0.005, 0.075)
    height = _sample_log_uniform(rng, 0.003, 0.008 if width < 0.02 else 0.03)
    head = sweep_section(np.array([(0, 0), (head_length, 0)]), width * rng.uniform(0.5, 1, 2), height)[0]
    head[:, 2] += head[:, 0] * rng.choice([0, rng.uniform(0, 0.3)])
    return build_shape([*handle, head], rolls=True, mass_offset=rng.uniform(0, 0.4))


def _generate_hammer(rng: Rng) -> Shape:
    """Return a T- or L-shaped tool with a heavy head and an optional base."""
    length, span, handle_width = (
        rng.uniform(0.07, 0.28),
        rng.uniform(0.05, 0.17),
        _sample_log_uniform(rng, 0.012, 0.045),
    )
    thickness = min(handle_width * rng.uniform(0.9, 1.6), 0.06)
    handle = sweep_section(
        np.array([(-min(length, 0.34 - span), 0), (-thickness / 2, 0)]), handle_width, handle_width * 0.8, 6
    )
    start = -rng.choice([span / 2, rng.uniform(handle_width / 2, span / 2)])
    head = sweep_section(
        np.array([(0, start), (0, start + span)]), thickness, thickness * rng.uniform(0.7, 1), 6
    )
    foot = compute_box_corners(handle_width * rng.uniform((0.6, 1.3, 0.9), (1.2, 2.2, 1.6)))
    foot = foot + handle[0][0] * (1, 0, 0)
    return build_shape([*[foot] * (rng.random() < 0.3), *handle, *head], mass_offset=rng.uniform(0, 0.6))


def _generate_pliers(rng: Rng) -> Shape:
    """Return a V-shaped tool with jaws beyond the pivot and an optional loop on each leg."""
    length, width, height = (
        rng.uniform(0.05, 0.14),
        _sample_log_uniform(rng, 0.007, 0.024),
        _sample_log_uniform(rng, 0.005, 0.035),
    )
    ends = compute_arc_points(length, np.array([-1, 1]) * rng.uniform(8, 32))
    has_loops, radius = rng.random() < 0.3, rng.uniform(0.013, 0.022)
    parts = sweep_section(
        np.array([(0.005, 0), (-length * rng.uniform(0.2, 0.8), 0)]), width * np.array([1.8, 0.8]), height
    )
    for end in ends:
        parts += sweep_section(np.array([(0, 0), end]), width, height * 0.8)
        center = np.append(end * (1 + radius / length), 0)
        parts += [part + center for part in build_ring(radius, 0.006, min(height, 0.012))] * has_loops
    return build_shape(parts)


def _generate_ring(rng: Rng) -> Shape:
    """Return a closed or C-shaped ring."""
    radius = rng.uniform(0.018, 0.055)
    sweep = float(rng.choice([360, rng.uniform(200, 300)]))
    return build_shape(
        build_ring(radius, radius * rng.uniform(0.15, 0.5), _sample_log_uniform(rng, 0.006, 0.05), 0, sweep)
    )


def _generate_bent_bar(rng: Rng) -> Shape:
    length, bend, thickness = (
        rng.uniform(0.09, 0.24),
        rng.uniform(30, 130),
        _sample_log_uniform(rng, 0.01, 0.045),
    )
    path = compute_arc_points(length / np.radians(bend), np.linspace(0, bend, 5))
    thicknesses = thickness * np.array([rng.uniform(0.3, 1), 1, 1, 1, rng.uniform(0.3, 1)])
    return build_shape(sweep_section(path, thicknesses, thicknesses * rng.uniform(0.7, 1), 6))


def _generate_rod(rng: Rng) -> Shape:
    thickness, length = _sample_log_uniform(rng, 0.007, 0.03), rng.uniform(0.06, 0.22)
    return (
        build_cylinder(thickness, length)
        if rng.random() < 0.7
        else build_cuboid(length, thickness, thickness * rng.uniform(0.7, 1))
    )


def _generate_plate(rng: Rng) -> Shape:
    height, width = _sample_log_uniform(rng, 0.003, 0.016), rng.uniform(0.015, 0.09)
    if rng.random() < 0.25:
        return build_cylinder(width, height)
    return build_cuboid(min(width * _sample_log_uniform(rng, 1, 6), 0.2), width, height)


def _generate_small_object(rng: Rng) -> Shape:
    sides = rng.uniform(0.012, 0.035) * np.array([1, rng.uniform(1, 1.3), rng.uniform(1, 1.8)])
    stone = build_shape([compute_sphere_points(14) * rng.uniform(0.85, 1.15, (14, 1)) * sides * 0.6])
    return (build_cuboid(*sides), build_cuboid(*sides), build_cylinder(*sides[1:]), stone)[rng.integers(4)]


def _generate_tall_object(rng: Rng) -> Shape:
    thickness, height = rng.uniform(0.03, 0.08), rng.uniform(0.15, 0.25)
    return (
        build_cylinder(thickness, height)
        if rng.random() < 0.6
        else build_cuboid(thickness, thickness * rng.uniform(1, 1.3), height)
    )


def _generate_toy(rng: Rng) -> Shape:
    """Return a union of two to four boxes at random offsets."""
    size = rng.uniform(0.025, 0.07)
    boxes = [compute_box_corners(size * rng.uniform(0.35, 1.2, 3)) for _ in range(rng.integers(2, 5))]
    return build_shape([box + box[rng.integers(8)] * rng.uniform(0, 0.95, 3) for box in boxes])


KINDS: dict[str, tuple[Callable[[Rng], Shape], float, tuple[float, float]]] = {
    "box": (_generate_box, 10, (40, 1200)),
    "carton": (_generate_carton, 5, (100, 1000)),
    "can": (_generate_can, 8, (150, 1200)),
    "bottle": (_generate_bottle, 7, (100, 1200)),
    "ball": (_generate_ball, 7, (60, 1300)),
    "fruit": (_generate_fruit, 8, (150, 1100)),
    "cup": (_generate_cup, 6, (400, 2200)),
    "mug": (_generate_mug, 4, (700, 2400)),
    "bowl": (_generate_bowl, 5, (700, 2600)),
    "dish": (_generate_dish, 2, (700, 2400)),
    "tool": (_generate_tool, 8, (600, 4000)),
    "crossed": (_generate_hammer, 4, (600, 4000)),
    "forked": (_generate_pliers, 4, (700, 4000)),
    "hoop": (_generate_ring, 2, (400, 2000)),
    "bent": (_generate_bent_bar, 3, (300, 1500)),
    "rod": (_generate_rod, 4, (400, 3000)),
    "flat": (_generate_plate, 4, (200, 3000)),
    "small": (_generate_small_object, 5, (400, 4000)),
    "tall": (_generate_tall_object, 2, (150, 1100)),
    "toy": (_generate_toy, 3, (200, 1200)),
}
"""Each kind's shape generator, its sampling weight, and its density range in kg/m³."""
