"""The conditions of a plan: a high return, constraints and skills."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from pushgrasp.agents.decision_diffuser.states import NEIGHBOR_CHANNEL, SHIFT_CHANNEL, SHIFT_SCALE
from pushgrasp.core.action import ROTATIONS
from pushgrasp.core.errors import InputError, create_choice_error

SIDES = ("east", "north", "west", "south")
"""+x, +y, −x and −y."""
ENDS, KEEPS = (tuple(f"{kind}-{side}" for side in SIDES) for kind in ("ends", "keeps"))
SKILLS = ("shove", "clear")
LABELS = (*ENDS, *KEEPS, *SKILLS)
CONDITION_NAMES = ("high-return", *LABELS)
CONDITION_SIZE = 2 + len(LABELS)
"""A condition vector is [return, 1 − return, one-hot label], with zeros for the part that is unused."""
MIN_TARGET_SHIFT = 0.015
"""The distance, in meters, that the target must move toward a side to satisfy `ends`."""
MIN_KEPT_FRACTION = 0.85
"""The fraction of a neighbor's footprint that must be unchanged to satisfy `keeps`."""
MAX_NEIGHBOR_SHIFT = 0.01
"""The distance, in meters, that a neighbor may move and still satisfy `keeps`."""
_SAFETY_MARGIN = 0.008
"""The margin, in meters, by which a simulated outcome must satisfy a constraint for its full score."""
_EXCLUSIVE_PAIRS = [("ends-east", "ends-west"), ("ends-north", "ends-south"), SKILLS]


def compute_satisfied_labels(states: torch.Tensor) -> torch.Tensor:
    """Return the (B, len(LABELS)) mask of the labels that (B, T, 16, C) plans satisfy.

    A constraint applies to the last state. A skill applies to the first push, which moves the target or not.
    """
    sides = states[:, :, :: ROTATIONS // len(SIDES)]
    shifts = SHIFT_SCALE * sides[..., SHIFT_CHANNEL].clamp(-0.999, 0.999).atanh()
    first_shift = (shifts[:, :2].diff(dim=1).square().sum(2) / 2).sqrt().sum(1, keepdim=True)
    is_kept = sides[:, -1, :, NEIGHBOR_CHANNEL] > 2 * MIN_KEPT_FRACTION**2 - 1
    is_shove = first_shift > MIN_TARGET_SHIFT
    return torch.cat([shifts[:, -1] > MIN_TARGET_SHIFT, is_kept, is_shove, ~is_shove], 1)


@dataclass(frozen=True)
class Conditions:
    """A conjunction of conditions."""

    required: tuple[str, ...]
    negated: tuple[str, ...]

    @classmethod
    def parse(cls, tokens: Sequence[str]) -> Conditions:
        """Parse `tokens`. Each is one of `CONDITION_NAMES`, such a name with the prefix `not-`, or `none`."""
        tokens = [
            token for token in dict.fromkeys(token.strip().lower() for token in tokens) if token != "none"
        ]
        for token in tokens:
            if token.removeprefix("not-") not in CONDITION_NAMES:
                raise create_choice_error("condition", token, (*CONDITION_NAMES, "not-NAME", "none"))
        for pair in (*_EXCLUSIVE_PAIRS, *((name, f"not-{name}") for name in CONDITION_NAMES)):
            if set(pair) <= set(tokens):
                raise InputError(f"the conditions {pair[0]} and {pair[1]} cannot both hold")
        negated = tuple(token.removeprefix("not-") for token in tokens if token not in CONDITION_NAMES)
        return cls(tuple(token for token in tokens if token in CONDITION_NAMES), negated)

    def encode(self, guidance: float) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the (N, CONDITION_SIZE) condition vectors, and their (N,) signed guidance weights."""
        indices = [
            2 + LABELS.index(name) if name in LABELS else 0 for name in (*self.required, *self.negated)
        ]
        signs = [1.0] * len(self.required) + [-1.0] * len(self.negated)
        return torch.eye(CONDITION_SIZE)[indices], guidance * torch.tensor(signs)

    @property
    def constraints(self) -> list[tuple[str, int, bool]]:
        """The kind (ends or keeps), index into `SIDES` and required truth value of each constraint."""
        names = [name for name in self.required + self.negated if name in ENDS + KEEPS]
        return [
            (name.split("-")[0], SIDES.index(name.split("-")[1]), name in self.required) for name in names
        ]

    def score_outcomes(self, target_shifts: np.ndarray, neighbor_shifts: np.ndarray) -> np.ndarray:
        """Return (K,) scores in [0, 1] for how well K outcomes satisfy the constraints.

        Args:
            target_shifts: (K, 2) the target's displacement since the episode began, in meters.
            neighbor_shifts: (K, 4) the distance that the neighbor on each side has moved, in meters.
        """
        scores = np.ones(len(target_shifts))
        for kind, side, is_required in self.constraints:
            progress = (target_shifts @ [1, 1j] / 1j**side).real
            margin = (
                progress - MIN_TARGET_SHIFT
                if kind == "ends"
                else MAX_NEIGHBOR_SHIFT - neighbor_shifts[:, side]
            )
            margin = margin if is_required else -margin
            satisfaction = (margin / _SAFETY_MARGIN).clip(0, 1)
            # A later push can move the target again, but cannot restore a neighbor.
            is_irreversible = kind == "keeps" and is_required
            recovery = 0.02 if is_irreversible else 0.4 * np.exp(margin.clip(max=0) / SHIFT_SCALE)
            scores *= satisfaction + (1 - satisfaction) * recovery
        return scores

    def is_target_positioned(self, state: np.ndarray) -> bool:
        """Return whether `state` satisfies every `ends` condition, required or negated."""
        holds = dict(
            zip(
                LABELS, compute_satisfied_labels(torch.from_numpy(state)[None, None])[0].tolist(), strict=True
            )
        )
        return all(
            holds[name] == (name in self.required) for name in ENDS if name in self.required + self.negated
        )
