"""The batch of scored candidates that passes between the stages of a decision."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pushgrasp.agents.policy import Affordances
from pushgrasp.agents.sampling.grid import ActionGrid
from pushgrasp.agents.sampling.rotations import HALF_TURN
from pushgrasp.core.action import GRASP, PRIMITIVES, ActionBatch


@dataclass(frozen=True, eq=False)
class ScoredCandidates:
    """N actions with their scores. Each stage returns a new batch, and modifies no array of its input."""

    actions: ActionBatch
    value_logits: np.ndarray
    """(N,) float32: the value of each action in this observation, without regard to the episode history."""
    logits: np.ndarray
    """(N,) float32: `value_logits` minus the repetition penalty."""
    grids: tuple[ActionGrid, ...]
    """The sampled grids. The first is the vertical one, whose candidates come first."""
    grid_indices: np.ndarray
    """(N,) the index into `grids`."""
    pixel_indices: np.ndarray
    """(N,) the flat pixel in that grid, or -1 for an action that was not sampled on a grid."""
    feature_indices: np.ndarray
    """(N,) the row in that grid's `grasp_features`; negative where none applies."""

    @classmethod
    def create(
        cls,
        grid: ActionGrid,
        actions: ActionBatch,
        logits: np.ndarray,
        pixel_indices: np.ndarray | int = -1,
        feature_indices: np.ndarray | int = -1,
    ) -> ScoredCandidates:
        """Return the candidates of one `grid`, with no penalty."""
        logits = logits.astype(np.float32, copy=False)
        indices = (np.broadcast_to(values, len(actions)) for values in (0, pixel_indices, feature_indices))
        return cls(actions, logits, logits, (grid,), *indices)

    @classmethod
    def concatenate(cls, batches: Sequence[ScoredCandidates]) -> ScoredCandidates:
        """Join `batches` in order."""
        if len(batches) == 1:
            return batches[0]
        offsets = np.cumsum([0, *(len(batch.grids) for batch in batches[:-1])])
        return cls(
            ActionBatch.concatenate([batch.actions for batch in batches]),
            np.concatenate([batch.value_logits for batch in batches]),
            np.concatenate([batch.logits for batch in batches]),
            tuple(grid for batch in batches for grid in batch.grids),
            np.concatenate(
                [batch.grid_indices + offset for batch, offset in zip(batches, offsets, strict=True)]
            ),
            np.concatenate([batch.pixel_indices for batch in batches]),
            np.concatenate([batch.feature_indices for batch in batches]),
        )

    def __len__(self) -> int:
        return len(self.logits)

    def filter(self, mask: np.ndarray) -> ScoredCandidates:
        """Return the candidates where the (N,) `mask` is true."""
        if mask.all():
            return self
        rows = np.flatnonzero(mask)
        return ScoredCandidates(
            self.actions.take(rows),
            self.value_logits[rows],
            self.logits[rows],
            self.grids,
            self.grid_indices[rows],
            self.pixel_indices[rows],
            self.feature_indices[rows],
        )

    def keep_best_per_grid(self, count: int) -> ScoredCandidates:
        """Return, for each entry of `grids`, its `count` candidates of each primitive with the top logits."""
        groups = self.grid_indices * len(PRIMITIVES) + self.actions.primitive
        order = np.lexsort((-self.logits, groups))
        groups, is_kept = groups[order], np.empty(len(self), bool)
        is_kept[order] = np.arange(len(self)) - np.searchsorted(groups, groups) < count
        return self.filter(is_kept)

    def add_value_offsets(self, offsets: np.ndarray) -> ScoredCandidates:
        """Return the candidates with (N,) `offsets` added to both logits."""
        offsets = offsets.astype(np.float32, copy=False)
        return replace(self, value_logits=self.value_logits + offsets, logits=self.logits + offsets)

    def find_best(self, primitive: int, logits: np.ndarray | None = None) -> int | None:
        """Return the index of the best `primitive` by `logits`, by default its own; or None."""
        masked = np.where(
            self.actions.primitive == primitive, self.logits if logits is None else logits, -np.inf
        )
        return int(best) if len(masked) and np.isfinite(masked[best := masked.argmax()]) else None

    def get_max_logit(self, primitive: int, logits: np.ndarray | None = None) -> float:
        """Return the highest of `logits`, by default its own, among the actions of `primitive`; or -inf."""
        logits = self.logits if logits is None else logits
        return float(logits[self.actions.primitive == primitive].max(initial=-np.inf))


def render_affordances(
    maps: np.ndarray,
    candidates: ScoredCandidates,
    is_allowed: np.ndarray,
    selected: int | None,
    max_value: float,
) -> Affordances:
    """Return `maps` with the final values of the vertical candidates drawn over them."""
    grid, rows = candidates.grids[0], np.flatnonzero(candidates.grid_indices == 0)
    logits, feasible, allowed = (
        maps.astype(np.float32),
        np.zeros(grid.shape, bool),
        np.zeros(grid.shape, bool),
    )
    pixels = candidates.pixel_indices[rows]
    logits.ravel()[pixels] = -np.inf
    np.maximum.at(logits.ravel(), pixels, candidates.value_logits[rows])
    feasible.ravel()[pixels], allowed.ravel()[pixels[is_allowed[rows]]] = True, True
    if not feasible[GRASP:, HALF_TURN:].any():
        for array in (logits, feasible, allowed):
            array[GRASP:, HALF_TURN:] = array[GRASP:, :HALF_TURN, ::-1, ::-1]
    best = None
    if selected is not None and candidates.grid_indices[selected] == 0:
        primitive, rotation, row, column = map(
            int, np.unravel_index(candidates.pixel_indices[selected], grid.shape)
        )
        best = (primitive, rotation, row, column)
    values = max_value / (1 + np.exp(-logits.clip(-30, 30)))
    return Affordances(grid.local.center, grid.config.resolution, values, feasible, allowed, best)
