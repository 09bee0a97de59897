"""Segments the whole object under a click or in a box: SAM proposes masks; depth selects and trims one."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from pushgrasp.core.camera import Frame
from pushgrasp.perception.depth_edges import segment_depth
from pushgrasp.perception.sam import FULL_WINDOW, EncodedImage, Window

ENCODER_SIZE = (448, 672)
"""The (rows, columns) at which SAM encodes a landscape frame. Its native 1024×1024 is too slow on a CPU."""
MAX_OBJECT_EXTENT = 0.5
"""A surface wider than this many meters is the table or a wall."""
MAX_REGION_EXTENT = 0.35
"""A depth region wider than this many meters may be a floor with flat objects, so SAM alone decides."""
MIN_COVERAGE = 0.7
"""A mask that covers this fraction of a depth region treats it as one object."""
MIN_STABILITY = 0.85
"""The area at logit 1 divided by the area at logit -1, above which a mask's outline is stable."""
MIN_QUALITY, HIGH_QUALITY = 0.6, 0.9
"""Thresholds on the IoU that SAM predicts for a mask."""
MIN_EDGE_SUPPORT = 0.45
"""The fraction of an object's outline that lies on depth edges. A printed pattern has almost none."""
FULL_EDGE_SUPPORT = 0.95
"""The edge support above which an outline is considered closed."""
MIN_SUPPORT_GAIN = 0.15
"""The increase in edge support from a wrap-around label to the object that carries it."""
MAX_COLOR_DIFFERENCE = 20
"""The maximum difference per 8-bit channel between an object's colors on the two sides of a label."""


class _Candidate(NamedTuple):
    mask: np.ndarray
    quality: float
    stability: float
    coverage: float
    """The fraction of the clicked depth region that the mask covers."""
    edge_support: float


class ObjectSelector:
    """Segments objects in one frame, whose `window` SAM encodes once at `size` (rows, columns)."""

    def __init__(self, frame: Frame, size: tuple[int, int], window: Window = FULL_WINDOW) -> None:
        self._frame, self._image = frame, EncodedImage(frame.color, size, window)
        edges, self._regions, edge_radius = segment_depth(frame)
        self._areas = np.bincount(self._regions.ravel())
        self._kernel = np.ones((edge_radius + 2 | 1,) * 2, np.uint8)
        self._near_edge = self._dilate_mask(edges | np.isnan(frame.depth))

    def segment_click(self, click: ArrayLike) -> np.ndarray:
        """Return the (H, W) bool mask of the object at the pixel (u, v)."""
        column, row = np.rint(click).astype(int)
        label = int(self._regions[row, column]) or self._find_enclosing_region(row, column)
        region = (self._regions == label) & (label > 0)
        proposals = zip(*self._image.propose_masks(click), strict=True)
        candidates = [self._score_proposal(logits, quality, region) for logits, quality in proposals]
        candidates.sort(key=lambda candidate: candidate.quality + candidate.edge_support, reverse=True)
        best = candidates[0]
        for candidate in candidates[1:]:
            if self._is_label_of(best, candidate):
                return self._trim_mask(candidate.mask, label)
        covering = [candidate for candidate in candidates if candidate.coverage > MIN_COVERAGE]
        if not covering or self.measure_extent(region) > MAX_REGION_EXTENT:
            return self._trim_mask(best.mask, label)
        # Depth merges flush blocks into one region, and SAM segments a lid or a print as an object.
        has_depth = compute_overlap(np.isnan(self._frame.depth), best.mask) <= MIN_COVERAGE
        is_object = best.quality > MIN_QUALITY and best.edge_support > MIN_EDGE_SUPPORT and has_depth
        if best.coverage < MIN_COVERAGE and is_object:
            max_stability = max(candidate.stability for candidate in covering)
            if best.quality > HIGH_QUALITY or max_stability < min(best.quality + 0.05, HIGH_QUALITY):
                return self._trim_mask(best.mask, label)
        # A mug or a partly occluded box has several regions, but so does a stack of objects.
        whole = covering[0]
        if whole.stability > MIN_STABILITY and whole.quality > MIN_QUALITY:
            # If depth edges enclose a confident mask, the rest of the region has leaked onto a neighbor.
            is_complete = whole.quality > HIGH_QUALITY and whole.edge_support > FULL_EDGE_SUPPORT
            return self._trim_mask(whole.mask if is_complete else region | whole.mask, label)
        return region | self._find_adjacent_holes(whole.mask, region)

    def segment_box(self, corners: np.ndarray) -> np.ndarray:
        """Return the (H, W) bool mask of the object that fills the box with the (2, 2) pixels `corners`."""
        logits, quality = self._image.propose_masks(box=corners)
        mask = self._image.decode_mask(logits[quality.argmax()])
        return self._trim_mask(mask, int(np.bincount(self._regions[mask], minlength=1).argmax()))

    def measure_extent(self, mask: np.ndarray) -> float:
        """Return the largest extent of `mask` in meters, excluding outliers; 0 if it has no depth."""
        rows, columns = np.nonzero(mask[::2, ::2] & ~np.isnan(self._frame.depth[::2, ::2]))
        if not len(rows):
            return 0.0
        v, u = (2 * indices[:: len(rows) // 1000 + 1] for indices in (rows, columns))
        points = (
            np.linalg.solve(self._frame.camera.intrinsics, [u, v, np.ones_like(u)]) * self._frame.depth[v, u]
        )
        return float(np.ptp(np.percentile(points, [3, 97], axis=1), axis=0).max())

    def _is_label_of(self, part: _Candidate, whole: _Candidate) -> bool:
        """Return whether `part` is a label that wraps around `whole`, and so shares two of its depth edges.

        The surface of `whole` then continues in one color on both sides of `part`.
        """
        if (
            whole.stability < MIN_STABILITY
            or whole.edge_support < part.edge_support + MIN_SUPPORT_GAIN
            or compute_overlap(whole.mask, part.mask) < 0.9
        ):
            return False
        remainder = whole.mask & ~self._dilate_mask(part.mask)
        _, labels, stats, _ = cv2.connectedComponentsWithStats(remainder.view(np.uint8))
        side_labels = 1 + np.flatnonzero(stats[1:, cv2.CC_STAT_AREA] > 0.1 * np.count_nonzero(remainder))
        sides = [labels == label for label in side_labels]
        if len(sides) != 2:
            return False
        first_color, second_color = (np.median(self._frame.color[side], axis=0) for side in sides)
        regions = {np.bincount(self._regions[mask]).argmax() for mask in (part.mask, *sides)}
        return len(regions) == 1 and np.abs(first_color - second_color).max() < MAX_COLOR_DIFFERENCE

    def _find_enclosing_region(self, row: int, column: int) -> int:
        """Return the label of the region that encloses the depth hole at this pixel, or 0 if none does."""
        _, holes = cv2.connectedComponents((self._regions == 0).view(np.uint8))
        neighborhood = self._dilate_mask(holes == holes[row, column])
        votes = np.bincount(self._regions[neighborhood & (self._regions > 0)], minlength=1)
        return int(votes.argmax()) if votes.max() > MIN_COVERAGE * votes.sum() else 0

    def _score_proposal(self, logits: np.ndarray, quality: float, region: np.ndarray) -> _Candidate:
        mask = self._image.decode_mask(logits)
        outline = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 0
        return _Candidate(
            mask,
            float(quality),
            stability=compute_overlap(logits > 1, logits > -1),
            coverage=compute_overlap(mask, region),
            edge_support=compute_overlap(self._near_edge, outline),
        )

    def _trim_mask(self, mask: np.ndarray, label: int) -> np.ndarray:
        """Return `mask` with its outline snapped to nearby depth edges. `label` is the object's region."""
        is_covered = np.bincount(self._regions[mask], minlength=len(self._areas)) > MIN_COVERAGE * self._areas
        is_covered[0] = False
        filled = is_covered[self._regions] & self._dilate_mask(mask)
        is_covered[[0, label]] = True
        on_object = is_covered[self._regions]
        # An overshoot across an edge is thin. A wide part is a face that is flush with a neighbor's.
        wide = cv2.morphologyEx((mask & ~on_object).view(np.uint8), cv2.MORPH_OPEN, self._kernel).view(bool)
        return filled | mask & on_object | wide

    def _find_adjacent_holes(self, mask: np.ndarray, region: np.ndarray) -> np.ndarray:
        """Return `region` with the connected pixels of `mask` that are in no region, such as glossy parts."""
        _, labels = cv2.connectedComponents((region | mask & (self._regions == 0)).view(np.uint8))
        return labels == labels[region].max()

    def _dilate_mask(self, mask: np.ndarray) -> np.ndarray:
        return cv2.dilate(mask.view(np.uint8), self._kernel).view(bool)


def create_selector(frame: Frame, window: Window = FULL_WINDOW) -> ObjectSelector:
    """Return a selector for `window` of `frame`, which is encoded at the same scale as a whole frame."""
    shape = np.array(frame.depth.shape)
    full_size = ENCODER_SIZE if shape[0] <= shape[1] else ENCODER_SIZE[::-1]
    rows, columns = 32 * np.rint(frame.depth[window].shape / shape * full_size / 32).astype(int).clip(2)
    return ObjectSelector(frame, (int(rows), int(columns)), window)


def find_window(mask: np.ndarray, margin: int) -> Window:
    """Return the bounding box of the (H, W) bool `mask`, enlarged by `margin` pixels."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return np.s_[max(top - margin, 0) : top + height + margin, max(left - margin, 0) : left + width + margin]


def compute_overlap(mask: np.ndarray, reference: np.ndarray) -> float:
    """Return the fraction of `reference` that `mask` covers."""
    return int(np.count_nonzero(mask & reference)) / max(int(np.count_nonzero(reference)), 1)
