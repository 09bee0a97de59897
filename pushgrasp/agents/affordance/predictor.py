"""The scoring stage of the learned agents: RGSA-Net's dense maps, combined with the grasp scorer's logits."""

import copy
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from scipy.special import expit, logit
from torch import Tensor

from pushgrasp.agents.affordance.model import AgentModel
from pushgrasp.agents.candidates import ScoredCandidates
from pushgrasp.agents.sampling.grid import INFEASIBLE_LOGIT, ActionGrid
from pushgrasp.agents.sampling.patches import compute_refiner_inputs, find_block_maxima
from pushgrasp.agents.sampling.rotations import BACKGROUND_LEVEL, HALF_TURN, TARGET_LEVEL
from pushgrasp.core.action import GRASP, PUSH, REMOVE, ROTATIONS
from pushgrasp.networks.device import create_autocast

TILTED_CROP_COUNTS = {PUSH: 8, GRASP: 3, REMOVE: 4}
"""For each primitive, the largest number of tilted crops on which RGSA-Net runs."""
FAILED_REMOVAL_DISCOUNT = 0.7
"""A failed removal does not end the episode: it keeps this fraction of the best removal's value."""
REFINED_COUNTS = (96, 24)
"""The number of grasps, and of removals, that the refiner scores in the vertical grid and in a tilted one."""
_MIN_REFINED_LOGIT = -3.5
_INPUT_OFFSETS = torch.tensor([0, 0, 0, 0, BACKGROUND_LEVEL, 0])
_INPUT_SCALES = torch.tensor([255, 255, 255, 50, TARGET_LEVEL - BACKGROUND_LEVEL, 255])
_MAX_CPU_BATCH_PIXELS = 2**18


def normalize_crops(crops: np.ndarray, device: torch.device) -> Tensor:
    """Convert (B, S, S, C) uint8 `crops` to channels-last (B, C, S, S) floats of order 1."""
    # Broadcasting over a few channels does not vectorize, so whole rows are processed at a time.
    rows = torch.from_numpy(crops).to(device).float().flatten(2)
    offsets, scales = (
        values[: crops.shape[3]].to(rows).repeat(crops.shape[2]) for values in (_INPUT_OFFSETS, _INPUT_SCALES)
    )
    return rows.sub_(offsets).div_(scales).view(crops.shape).permute(0, 3, 1, 2)


class AffordancePredictor:
    """Scores candidates with a frozen copy of `model`'s networks."""

    def __init__(self, model: AgentModel, device: torch.device) -> None:
        self.config, self._device = model.config, device
        self._network = model.maps.copy_for_inference().to(device)
        self._grasp_scorer, self._grasp_refiner = copy.deepcopy((model.grasp_scorer, model.grasp_refiner))

    @torch.inference_mode()
    def rank_grasps(self, grid: ActionGrid) -> ActionGrid:
        """Return `grid` with the logits of the grasp scorer and the refiner, if the model has them."""
        if self._grasp_scorer is None or grid.learned_grasp_logits is not None:
            return grid
        features = torch.from_numpy(grid.grasp_features[:, : self.config.grasp_feature_count])
        logits = self._grasp_scorer(features)[:, 0].numpy()
        return replace(grid, learned_grasp_logits=logits + self._compute_corrections(grid, logits))

    def _compute_corrections(self, grid: ActionGrid, logits: np.ndarray) -> np.ndarray | float:
        """Return the refiner's (M,) offsets to `logits`. It scores one grasp in each of the best blocks."""
        if self._grasp_refiner is None or not len(logits):
            return 0.0
        maxima = find_block_maxima(grid, logits)
        rows = np.flatnonzero((maxima == np.arange(len(logits))) & (logits > _MIN_REFINED_LOGIT))
        first_removal = grid.get_primitive_slice(REMOVE).start - grid.get_primitive_slice(GRASP).start
        count = REFINED_COUNTS[grid.world_from_frame is not None]
        groups = np.split(rows, [np.searchsorted(rows, first_removal)])
        rows = np.concatenate([group[np.argsort(-logits[group])[:count]] for group in groups])
        corrections, inputs = np.zeros_like(logits), torch.from_numpy(compute_refiner_inputs(grid, rows))
        corrections[rows] = self._grasp_refiner(inputs)[:, 0].numpy() - logits[rows]
        return corrections[maxima]

    def predict_maps(self, crops: np.ndarray) -> np.ndarray:
        """Return RGSA-Net's (P, B, S, S) float32 outputs for (B, S, S, 6) uint8 `crops`."""
        crops = np.ascontiguousarray(crops[..., : self.config.input_channel_count])
        is_cpu = self._device.type == "cpu"
        batch_size = max(_MAX_CPU_BATCH_PIXELS // crops.shape[1] ** 2, 1) if is_cpu else len(crops)
        with torch.inference_mode(), create_autocast(self._device):
            batches = normalize_crops(crops, self._device).split(batch_size)
            maps = torch.cat([self._network(batch) for batch in batches])
            return maps.transpose(0, 1).float().contiguous().cpu().numpy()

    def score_all_rotations(self, grid: ActionGrid) -> tuple[ScoredCandidates, np.ndarray]:
        """Return every candidate of a ranked `grid`, and (P, 16, S, S) logits for its other pixels."""
        maps = self._predict_symmetric_maps(grid)
        candidates = self._create_candidates(grid, np.arange(len(grid.pixel_indices)), maps)
        maps[GRASP] += INFEASIBLE_LOGIT * (self._grasp_scorer is not None)
        maps[REMOVE:] = np.minimum(maps[REMOVE:], 0) + INFEASIBLE_LOGIT
        return candidates, maps

    def score_best_rotations(
        self, grids: list[ActionGrid], crop_counts: dict[int, int] = TILTED_CROP_COUNTS
    ) -> list[ScoredCandidates]:
        """Return each primitive's candidates in the `crop_counts` crops with the best geometry."""
        selected = [
            (grid, rows)
            for primitive, count in crop_counts.items()
            for grid, rows in _find_best_crops(grids, primitive, count)
        ]
        if not selected:
            return []
        crops = [
            grid.render_crop(np.unravel_index(grid.pixel_indices[rows[0]], grid.shape)[1])
            for grid, rows in selected
        ]
        maps = self.predict_maps(np.array(crops))
        return [
            self._create_candidates(grid, rows, maps[:, [crop]]) for crop, (grid, rows) in enumerate(selected)
        ]

    def predict_dense_logits(self, grid: ActionGrid) -> np.ndarray:
        """Return the (P, 16, S, S) logits of `grid`, with the best opening at each pixel."""
        grid = self.rank_grasps(grid)
        maps = self._predict_symmetric_maps(grid)
        return np.stack([self._combine(index, maps, grid.grasp_logits[index]) for index in range(len(maps))])

    def _predict_symmetric_maps(self, grid: ActionGrid) -> np.ndarray:
        """Return the (P, 16, S, S) outputs, with those of each grasp and its 180° twin averaged."""
        maps = self.predict_maps(grid.crops)[: grid.primitive_count]
        maps[GRASP:, :HALF_TURN] = (maps[GRASP:, :HALF_TURN] + maps[GRASP:, HALF_TURN:, ::-1, ::-1]) / 2
        maps[GRASP:, HALF_TURN:] = maps[GRASP:, :HALF_TURN, ::-1, ::-1]
        return maps

    def _create_candidates(self, grid: ActionGrid, rows: np.ndarray, maps: np.ndarray) -> ScoredCandidates:
        """Return the candidates at `rows` of `grid`. `maps` covers all rotations, or only theirs."""
        actions = grid.actions if len(rows) == len(grid.pixel_indices) else grid.take_actions(rows)
        pixels, logits = grid.pixel_indices[rows], np.empty(len(rows), np.float32)
        bounds = np.searchsorted(actions.primitive, np.arange(grid.primitive_count + 1))
        for primitive, span in enumerate(map(slice, bounds[:-1], bounds[1:], strict=True)):
            outputs = maps.reshape(len(maps), -1).take(pixels[span] % maps[0].size, axis=1)
            logits[span] = self._combine(primitive, outputs, grid.candidate_logits[rows[span]])
        feature_indices = rows - (len(grid.pixel_indices) - len(grid.grasp_features))
        return ScoredCandidates.create(grid, actions, logits, pixels, feature_indices)

    def _combine(self, primitive: int, outputs: np.ndarray, grasp_logits: np.ndarray) -> np.ndarray:
        """Return the logits of `primitive` from RGSA-Net's (P, ...) `outputs` and `grasp_logits`."""
        if primitive == REMOVE:
            # The probability of lifting the object, times the value of the state without it.
            has_returns = self.config.predicts_returns
            success = expit(self._combine(GRASP, outputs, grasp_logits) if has_returns else grasp_logits)
            values = success * expit(outputs[REMOVE])
            if has_returns:
                values = values + (1 - success) * FAILED_REMOVAL_DISCOUNT * values.max(initial=0)
            return logit(values.clip(1e-6, 1 - 1e-6))
        return (
            outputs[primitive] + grasp_logits
            if primitive == GRASP and self._grasp_scorer
            else outputs[primitive]
        )


def _find_best_crops(
    grids: list[ActionGrid], primitive: int, count: int
) -> list[tuple[ActionGrid, np.ndarray]]:
    """Return the best `count` crops: each a grid, and the rows of `primitive` in one of its rotations."""
    crops = []
    for grid in grids:
        pixels = (primitive * ROTATIONS + np.arange(ROTATIONS + 1)) * grid.config.size**2
        bounds = np.searchsorted(grid.pixel_indices, pixels).tolist()
        crops += [(grid, start, stop) for start, stop in pairwise(bounds) if start < stop]
    crops.sort(key=lambda crop: -crop[0].candidate_logits[crop[1] : crop[2]].max())
    return [(grid, np.arange(start, stop)) for grid, start, stop in crops[:count]]
