"""Measures the IoU and latency of one click on each labeled object of real frames, and draws predictions."""

import statistics
import textwrap
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import tyro

import pushgrasp
from pushgrasp.agents.policy import Policy
from pushgrasp.core.errors import PushGraspError
from pushgrasp.evaluation.predict import predict
from pushgrasp.perception.frame_features import find_innermost_pixel
from pushgrasp.storage.results import write_result

MIN_OBJECT_AREA, GOOD_IOU = 1000, 0.75
TILE_SIZE, SHEET_SIZE = (672, 305), (3, 4)
"""The (width, height) of one overlay in pixels, and of one contact sheet in overlays."""


def main(
    frames: Path,
    /,
    out: Path | None = None,
    checkpoint: Path | None = None,
    gripper: str = "rg2-110",
) -> None:
    """Click at the innermost point of each object over 1,000 pixels.

    Args:
        frames: A directory with intrinsics.txt, and NN.color.png, NN.depth.png and NN.labels.png.
        out: A directory for predict's overlay of every click, and for contact sheets.
        checkpoint: A training run or weights file, instead of the shipped policy.
        gripper: The gripper for which the policy plans.
    """
    policy = pushgrasp.load_policy(checkpoint, gripper=gripper, trained_cell=False) if out else None
    ious, images, outcomes = [], {}, Counter()
    durations: dict[str, list[tuple[float, float]]] = {"first": [], "further": []}
    for name, frame, objects in read_labeled_frames(frames):
        for index, (label, expected_mask) in enumerate(objects.items()):
            click, wall, cpu = find_innermost_pixel(expected_mask), time.perf_counter(), time.process_time()
            try:
                mask = pushgrasp.select(frame, click=click)
            except pushgrasp.InputError:
                mask = np.zeros_like(expected_mask)
            durations["further" if index else "first"].append(
                (time.perf_counter() - wall, time.process_time() - cpu)
            )
            ious.append((mask & expected_mask).sum() / (mask | expected_mask).sum())
            if policy is not None:
                outcome, image = draw_prediction(frame, click, mask, policy)
                title = f"{name}-{label:02}"
                images[title] = add_caption(image, f"{title}  IoU {ious[-1]:.2f}", 24)
                outcomes[outcome.split()[0]] += 1
                print(title, click, f"IoU {ious[-1]:.2f}", outcome)
    good_fraction = np.mean(np.array(ious) >= GOOD_IOU)
    print(f"{len(ious)} clicks: mean IoU {np.mean(ious):.3f}, {good_fraction:.0%} at {GOOD_IOU} or more")
    print(f"the first click, which loads the model: {durations['first'].pop(0)[0]:.1f} s")
    for kind, pairs in durations.items():
        if pairs:
            wall, cpu = (statistics.median(column) for column in zip(*pairs, strict=True))
            print(f"{kind} click: median {wall:.3f} s ({cpu:.3f} s of CPU), at most {max(pairs)[0]:.3f} s")
    if out:
        images |= create_contact_sheets(list(images.values()))
        write_result(
            out,
            {
                f"{name}.png": cv2.imencode(".png", rgb[..., ::-1])[1].tobytes()
                for name, rgb in images.items()
            },
        )
        print(dict(outcomes), f"\nWrote {out}")


def read_labeled_frames(directory: Path) -> Iterator[tuple[str, pushgrasp.Frame, dict[int, np.ndarray]]]:
    for color in sorted(directory.glob("*.color.png")):
        name = color.name.removesuffix(".color.png")
        frame = pushgrasp.read_capture(
            color, directory / f"{name}.depth.png", directory / "intrinsics.txt"
        ).frame
        labels = cv2.imread(str(directory / f"{name}.labels.png"), cv2.IMREAD_UNCHANGED)
        large_labels = np.flatnonzero(np.bincount(labels.ravel()) > MIN_OBJECT_AREA)
        yield name, frame, {int(label): labels == label for label in large_labels if label}


def draw_prediction(
    frame: pushgrasp.Frame, click: tuple[int, int], mask: np.ndarray, policy: Policy
) -> tuple[str, np.ndarray]:
    """Return the action's summary and overlay, or the refusal and an image of `mask`."""
    try:
        prediction = predict(pushgrasp.observe(frame, click=click, posed=False), policy)
    except PushGraspError as error:
        image = frame.color.copy()
        contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(image, contours, -1, (255, 60, 60), 2)
        message_panel = add_caption(np.zeros((1, 480, 3), np.uint8), f"refused: {error}", len(image) - 1)
        return f"refused {error}", np.hstack([image, message_panel])
    return prediction.summary, prediction.overlay()


def add_caption(image: np.ndarray, text: str, rows: int) -> np.ndarray:
    strip = np.zeros((rows, image.shape[1], 3), np.uint8)
    for index, line in enumerate(textwrap.wrap(text, 38)):
        cv2.putText(
            strip, line, (8, 19 + 30 * index), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (255, 255, 255), 1, cv2.LINE_AA
        )
    return np.vstack([strip, image])


def create_contact_sheets(images: list[np.ndarray]) -> dict[str, np.ndarray]:
    column_count, row_count = SHEET_SIZE
    tiles = [cv2.resize(image, TILE_SIZE, interpolation=cv2.INTER_AREA) for image in images]
    tiles += [np.zeros_like(tiles[0])] * (-len(tiles) % (column_count * row_count))
    rows = [np.hstack(tiles[start : start + column_count]) for start in range(0, len(tiles), column_count)]
    return {
        f"sheet-{start // row_count + 1:02}": np.vstack(rows[start : start + row_count])
        for start in range(0, len(rows), row_count)
    }


if __name__ == "__main__":
    tyro.cli(main)
