"""Finds the object that a text describes in the frames of fixed cameras, and then tracks it."""

from collections.abc import Sequence

import numpy as np

from pushgrasp.core.camera import Frame
from pushgrasp.core.workspace import Workspace
from pushgrasp.perception.frame_features import MIN_PIXEL_COUNT, FrameFeatures
from pushgrasp.perception.object_index import ObjectIndex
from pushgrasp.perception.text_matching import SHARED_INDEX, TextMatch, TextQuery
from pushgrasp.perception.tracking import Follower


class TextTracker:
    """Matches `text` in each set of frames until an object is found, and again whenever that is lost.

    Args:
        text: A description of the object, such as "the red mug".
        workspace: If given, objects whose centroid lies outside it are ignored.
        index: The cache of embeddings. By default, all trackers of the process share one.
    """

    def __init__(
        self, text: str, workspace: Workspace | None = None, index: ObjectIndex = SHARED_INDEX
    ) -> None:
        self._query, self._workspace = TextQuery(text, index), workspace
        self._tracker: Follower | None = None
        self.ties: tuple[TextMatch, ...] = ()
        """The objects that matched equally in the last update, best first; empty if there was no tie."""

    def update(self, frames: Sequence[Frame]) -> list[np.ndarray]:
        """Return the object's (H, W) bool mask in each of `frames`; all false while nothing matches.

        `frames` has one frame per camera, in a world that has the table at z = 0.
        """
        self.ties = ()
        if self._tracker and any(mask.any() for mask in self._tracker.update(frames)):
            return self._tracker.masks
        matches = self._query.select_matches(self._score_objects(frames))
        if not matches:
            return [np.zeros(frame.depth.shape, bool) for frame in frames]
        self.ties = matches if len(matches) > 1 else ()
        best = matches[0]
        self._tracker = Follower(
            frames, [best.mask if index == best.frame_index else None for index in range(len(frames))]
        )
        return self._tracker.masks

    def _score_objects(self, frames: Sequence[Frame]) -> list[TextMatch]:
        """Return the eligible objects of all `frames`, each with its mean score over the cameras."""
        features = [FrameFeatures(frame) for frame in frames]
        candidates = [
            candidate
            for index, frame in enumerate(frames)
            for candidate in self._query.score_objects(frame, index)
            if self._is_eligible(features[index], candidate.mask)
        ]
        return [_average_scores(candidate, candidates, features) for candidate in candidates]

    def _is_eligible(self, features: FrameFeatures, mask: np.ndarray) -> bool:
        points = features.points[mask & features.foreground]
        if len(points) < MIN_PIXEL_COUNT:
            return False
        return self._workspace is None or bool(self._workspace.contains(np.median(points[:, :2], axis=0)))


def _average_scores(
    candidate: TextMatch, candidates: Sequence[TextMatch], features: Sequence[FrameFeatures]
) -> TextMatch:
    """Return `candidate` with the mean score of its object in all cameras, weighted by the mask's area."""
    points, same_object = features[candidate.frame_index].points[candidate.mask], [candidate]
    for index, destination in enumerate(features):
        others = [other for other in candidates if other.frame_index == index != candidate.frame_index]
        pixels = destination.project_visible_points(points)
        if others and len(pixels[0]) >= MIN_PIXEL_COUNT:
            counterpart = max(others, key=lambda other: np.count_nonzero(other.mask[pixels]))
            if counterpart.mask[pixels].mean() > 0.5:
                same_object.append(counterpart)
    areas = [np.count_nonzero(match.mask) for match in same_object]
    return candidate._replace(score=float(np.average([match.score for match in same_object], weights=areas)))
