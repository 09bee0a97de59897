"""The second step of a round: the results of one state's trials become rows of the replay buffers."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pushgrasp.agents import repetition
from pushgrasp.agents.mapping import EvaluatedState
from pushgrasp.agents.sampling.grasps import FEATURE_INDEX, FEATURE_SCALES
from pushgrasp.agents.sampling.grid import ActionGrid
from pushgrasp.agents.sampling.patches import compute_refiner_inputs
from pushgrasp.core.action import GRASP, PUSH, REMOVE, ROTATIONS, ActionBatch
from pushgrasp.training.affordance.config import TrainingConfig
from pushgrasp.training.affordance.contact_labels import ContactLabeler
from pushgrasp.training.affordance.experience import GRASP_SUCCESS_METRIC, Experience, create_crop_rows
from pushgrasp.training.affordance.rewards import Reward
from pushgrasp.training.affordance.rollout import TrialResult

STORED_RECORD_COUNT = 3
"""The number of earlier actions whose distances a row of `repetitions` holds."""
_METRIC_NAMES = ("trials/push value", GRASP_SUCCESS_METRIC, "trials/removal success")
_MIN_HEIGHT_DROP = 0.01
"""The drop, in meters, that marks a pixel as part of the removed object."""
_OBJECT_LABEL_COUNT, _OBJECT_LABEL_WEIGHT = 6, 0.3
_CONTACT_LABEL_COUNT, _CONTACT_LABEL_WEIGHT = 10, 0.15
"""The number of contact labels in a crop, and the weight of each relative to a simulated one."""


class _Label(NamedTuple):
    pixel_index: int
    value: float
    weight: float
    features: np.ndarray


@dataclass(frozen=True, eq=False)
class Labeler:
    """Appends rows to `experience`."""

    config: TrainingConfig
    reward: Reward
    experience: Experience
    rng: np.random.Generator

    def add_results(
        self, state: EvaluatedState, results: list[TrialResult], contact_labeler: ContactLabeler | None
    ) -> None:
        """Label every trial that was simulated from `state`, and further grasps with `contact_labeler`."""
        labels_by_grid: dict[ActionGrid, list[_Label]] = defaultdict(list)
        for result in results:
            value, labels = self._label_action(state, result)
            labels_by_grid[state.candidates.grids[state.candidates.grid_indices[result.trial.index]]] += (
                labels
            )
            if result.trial.labels_value:
                self._add_repetition(state, result, value)
            if result.trial.is_greedy:
                self._add_transition(state, result)
                metric = (value, result.outcome.lifted_target, result.outcome.removed_object)[
                    result.outcome.primitive
                ]
                self.experience.metrics[_METRIC_NAMES[result.outcome.primitive]].append(metric)
        if contact_labeler is not None:
            self._add_contact_rows(state, results, contact_labeler)
            self._add_contact_labels(state, labels_by_grid, contact_labeler)
        for grid, labels in labels_by_grid.items():
            if labels:
                columns = map(np.array, zip(*labels, strict=True))
                self.experience.simulated += create_crop_rows(self.config.agent, grid, *columns)
        self.experience.action_count += len(results)

    def _add_contact_rows(
        self, state: EvaluatedState, results: list[TrialResult], labeler: ContactLabeler
    ) -> None:
        """Add the simulated grasps and removals, as executed, to the contact model's data."""
        if results := [result for result in results if result.outcome.primitive != PUSH]:
            actions = ActionBatch.from_actions([result.executed_action for result in results])
            features = labeler.contacts.compute_features(actions, state.candidates.grids[0].gripper)
            self.experience.contacts += [
                {"features": row, "values": np.float32(self._get_success(result))}
                for row, result in zip(features, results, strict=True)
            ]

    def _add_contact_labels(
        self, state: EvaluatedState, labels_by_grid: dict[ActionGrid, list[_Label]], labeler: ContactLabeler
    ) -> None:
        """Label grasps of all grids for the grasp networks, and more in each crop that has a label."""
        samples, crop_area = [], state.candidates.grids[0].config.size ** 2
        for grid, labels in labels_by_grid.items():
            pixels = grid.pixel_indices[len(grid.pixel_indices) - len(grid.grasp_features) :]
            rotations, logits = pixels // crop_area % ROTATIONS, np.asarray(grid.learned_grasp_logits)
            for rotation in sorted({label.pixel_index // crop_area % ROTATIONS for label in labels}):
                rows = np.flatnonzero(rotations == rotation)
                samples.append((grid, rows[labeler.sample_rows(logits[rows], _CONTACT_LABEL_COUNT, 1.0)]))
        crop_labels = [(grid, row) for grid, rows in samples for row in rows - len(grid.grasp_features)]
        grids = list(dict.fromkeys(state.candidates.grids))
        samples += labeler.sample_grasps(grids, self.config.schedule.contact_samples_per_state)
        if not (samples := [(grid, rows) for grid, rows in samples if len(rows)]):
            return
        inputs, values = labeler.label_grasps(samples)
        self.experience.grasps += [
            {"features": row, "values": value}
            for row, value in zip(inputs.astype(np.float16), values, strict=True)
        ]
        for (grid, row), value, features in zip(crop_labels, values, inputs, strict=False):
            pixel = GRASP * ROTATIONS * crop_area + grid.pixel_indices[row] % (ROTATIONS * crop_area)
            labels_by_grid[grid].append(_Label(pixel, value, _CONTACT_LABEL_WEIGHT, features))

    def _get_success(self, result: TrialResult) -> float:
        """Return the label of a grasp or removal as a grasp, before the factor for its depth."""
        outcome = result.outcome
        return (
            self.reward.compute_map_label(outcome) if outcome.primitive == GRASP else outcome.removed_object
        )

    def _label_action(self, state: EvaluatedState, result: TrialResult) -> tuple[float, list[_Label]]:
        """Return the action's value and its map labels, and add a row for the grasp scorer."""
        agent, candidates, index = self.config.agent, state.candidates, result.trial.index
        grid, pixel = candidates.grids[candidates.grid_indices[index]], int(candidates.pixel_indices[index])
        primitive, value = result.outcome.primitive, self.reward.compute_map_label(result.outcome)
        no_features = np.zeros(agent.grasp_input_size, np.float32)
        if primitive == PUSH or not agent.geometric_masks:
            return value, [_Label(pixel, value, 1.0, no_features)]
        rows, success = candidates.feature_indices[[index]], self._get_success(result)
        inputs = compute_refiner_inputs(grid, rows) if agent.has_grasp_refiner else grid.grasp_features[rows]
        features = inputs[0, : agent.grasp_input_size]
        if agent.grasp_scorer_hidden_size:
            depth = float(features[FEATURE_INDEX["depth"]] * FEATURE_SCALES[FEATURE_INDEX["depth"]]) / 1000
            floor_clearance = agent.geometry.get_floor_clearance(result.action.position)
            success *= float(self.config.rewards.compute_depth_factor(depth, floor_clearance))
            self.experience.grasps.append(
                {"features": features.astype(np.float16), "values": np.float32(success)}
            )
        if primitive == GRASP:
            return success, [_Label(pixel, success, 1.0, features)]
        labels = []
        if agent.predicts_returns:
            # A removal is also a grasp, whose success the grasp map predicts at the same pixel.
            labels.append(_Label(pixel - ROTATIONS * grid.config.size**2, success, 1.0, features))
        # The removal map predicts the value of the state without the object, which a failure does not reveal.
        if result.outcome.removed_object and result.trial.labels_value:
            labels.append(_Label(pixel, value, 1.0, no_features))
            pixels = self._sample_object_pixels(state, result) if agent.predicts_returns else []
            labels += [_Label(other, value, _OBJECT_LABEL_WEIGHT, no_features) for other in pixels]
        return value * result.outcome.removed_object, labels

    def _sample_object_pixels(self, state: EvaluatedState, result: TrialResult) -> list[int]:
        """Return the pixels of other removals of the same object, in the executed crop and in one other."""
        if result.next_observation is None:
            return []
        candidates, workspace = state.candidates, state.observation.workspace
        is_same_grid = candidates.grid_indices == candidates.grid_indices[result.trial.index]
        indices = np.flatnonzero(is_same_grid & (candidates.actions.primitive == REMOVE))
        positions = candidates.actions.position[indices]
        rows, columns = workspace.to_cell(positions[:, :2]).clip(0, np.subtract(workspace.shape, 1)).T
        drop = state.observation.height[rows, columns] - result.next_observation.height[rows, columns]
        pixels = np.unique(candidates.pixel_indices[indices[drop > _MIN_HEIGHT_DROP]])
        if not len(pixels):
            return []
        crop_area = candidates.grids[0].config.size ** 2
        crops = {
            candidates.pixel_indices[result.trial.index] // crop_area,
            self.rng.choice(pixels) // crop_area,
        }
        return [
            int(pixel)
            for crop in sorted(crops)
            for pixel in self.rng.permutation(pixels[pixels // crop_area == crop])[:_OBJECT_LABEL_COUNT]
        ]

    def _add_repetition(self, state: EvaluatedState, result: TrialResult, value: float) -> None:
        records = [
            record for record in state.history.records if record.action.primitive == result.action.primitive
        ]
        if records:
            action = state.candidates.actions.take(np.array([result.trial.index]))
            distances = repetition.compute_distances(action, records)[0]
            self.experience.repetitions.append(
                {
                    "primitive": result.outcome.primitive,
                    "distances": repetition.pad_distances(distances, STORED_RECORD_COUNT),
                    "logits": state.candidates.value_logits[result.trial.index],
                    "values": np.float32(value),
                }
            )

    def _add_transition(self, state: EvaluatedState, result: TrialResult) -> None:
        agent = self.config.agent
        features, available = state.situation.encode(agent.primitive_count, agent.predicts_returns)
        next_situation = (result.next_state or state).situation
        next_features, next_available = next_situation.encode(agent.primitive_count, agent.predicts_returns)
        self.experience.transitions.append(
            {
                "state": features,
                "available": available,
                "primitive": result.outcome.primitive,
                "reward": np.float32(self.reward.compute_selector_reward(result.outcome)),
                "next_state": next_features,
                "next_available": next_available,
                "done": result.next_state is None,
            }
        )
