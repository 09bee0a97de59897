"""Ranks the objects in a frame by their similarity to a text."""

import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from pushgrasp.core.camera import Frame
from pushgrasp.core.errors import InputError
from pushgrasp.perception.capture import normalize_frame
from pushgrasp.perception.frame_features import find_innermost_pixel
from pushgrasp.perception.object_index import ObjectIndex
from pushgrasp.perception.object_selector import compute_overlap
from pushgrasp.perception.siglip import load_siglip

MAX_TEXT_LENGTH = 200
"""In characters."""
GENERIC_PROMPT, GENERIC_WEIGHT = "a photo of an object.", 0.6
"""An object's score is its logit for the text, minus this weight times its logit for this prompt. Otherwise a
featureless fragment, which fits any caption, would outrank the objects."""
MIN_SCORE = -1.0
"""The score below which an object does not match."""
TIE_MARGIN = 1.0
"""Matches whose scores differ by less than this are equal."""
MAX_SHARED_FRACTION = 0.2
"""Two masks are of the same object if either covers more than this fraction of the other."""
SHARED_INDEX = ObjectIndex()
_INDEFINITE_WORDS = ("a", "an", "any", "anything", "some", "something")
_REQUEST_PREFIX = re.compile(
    r"^(please )?((can|could) you )?(please )?"
    r"(i (need|want|would like)|(grasp|grab|get|fetch|bring|give|hand|pass|find|take|lift|pick( up)?)( me)?) "
    rf"(?=(the|my|{'|'.join(_INDEFINITE_WORDS)}) )"
)
"""The words before the object in a request. The determiner distinguishes "hand me a saw" from "hand saw"."""


class TextMatch(NamedTuple):
    """An object and its similarity to a text."""

    frame_index: int
    mask: np.ndarray
    """(H, W) bool."""
    score: float

    @property
    def pixel(self) -> tuple[int, int]:
        """A pixel (u, v) on the object."""
        return find_innermost_pixel(self.mask)


class TextQuery:
    """A text with its embedding. `index` caches the embeddings of the objects."""

    def __init__(self, text: str, index: ObjectIndex = SHARED_INDEX) -> None:
        prompt = create_prompt(text)
        self._text, self._index, self._model = text, index, load_siglip()
        self._embeddings = np.array([self._model.embed_text(item) for item in (prompt, GENERIC_PROMPT)])

    def score_objects(self, frame: Frame, frame_index: int = 0) -> list[TextMatch]:
        """Return every object in `frame` with its score, however low."""
        size = frame.depth.shape[::-1]
        return [
            TextMatch(
                frame_index,
                cv2.resize(mask.view(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT).view(bool),
                float(self._model.compute_logits(embedding, self._embeddings) @ (1, -GENERIC_WEIGHT)),
            )
            for mask, embedding in self._index.find_objects(frame)
        ]

    def select_matches(self, candidates: Sequence[TextMatch]) -> tuple[TextMatch, ...]:
        """Return the best of `candidates`, then the other objects in its frame that match equally.

        The result is empty if no score reaches `MIN_SCORE`. A tie is logged as a warning.
        """
        ranked = sorted(candidates, key=lambda candidate: -candidate.score)
        matches: list[TextMatch] = []
        for candidate in ranked:
            if (
                candidate.score >= max(MIN_SCORE, ranked[0].score - TIE_MARGIN)
                and candidate.frame_index == ranked[0].frame_index
                and not any(_is_same_object(candidate.mask, match.mask) for match in matches)
            ):
                matches.append(candidate)
        if len(matches) > 1:
            logging.getLogger("pushgrasp").warning(
                "%d objects match %r equally, at the pixels %s: the first is the target",
                len(matches),
                self._text,
                " and ".join(str(match.pixel) for match in matches),
            )
        return tuple(matches)


def match_text(frame: Frame, text: str) -> tuple[TextMatch, ...]:
    """Return the objects in `frame` that best match `text`: none, one, or several in case of a tie."""
    frame = normalize_frame(frame, posed=False)
    query = TextQuery(text)
    return query.select_matches(query.score_objects(frame))


def create_prompt(text: str) -> str:
    """Return the caption that SigLIP embeds for `text`, or raise `InputError` if `text` is invalid."""
    if not isinstance(text, str):
        raise InputError(f"text must be a string, got {type(text).__name__}")
    if len(text) > MAX_TEXT_LENGTH:
        raise InputError(f"text must have at most {MAX_TEXT_LENGTH} characters, got {len(text)}")
    phrase = " ".join(text.lower().replace("_", " ").split()).rstrip(".!?")
    if not phrase.isprintable() or not re.search(r"\w", phrase):
        raise InputError(f"text must describe the target in printable words, got {text!r}")
    phrase = _REQUEST_PREFIX.sub("", phrase).removeprefix("the ").removeprefix("my ")
    return f"a photo of {'' if phrase.split()[0] in _INDEFINITE_WORDS else 'a '}{phrase}."


def _is_same_object(first: np.ndarray, second: np.ndarray) -> bool:
    return max(compute_overlap(first, second), compute_overlap(second, first)) > MAX_SHARED_FRACTION
