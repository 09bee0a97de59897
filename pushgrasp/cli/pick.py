"""`pushgrasp pick`."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from tyro.conf import UseAppendAction

from pushgrasp.cells.option import CellOption
from pushgrasp.core.address import COPPELIASIM_ADDRESS
from pushgrasp.core.errors import InputError, PushGraspError
from pushgrasp.evaluation.settings import REAL_BACKEND, Setup
from pushgrasp.scenes.units import ObjectUnit
from pushgrasp.training.diffusion.collection_config import ImageKind

if TYPE_CHECKING:
    from pushgrasp.evaluation.orders import OrderResult
    from pushgrasp.evaluation.rollout import Rollout
    from pushgrasp.evaluation.runner import Runner
    from pushgrasp.evaluation.session import Session
    from pushgrasp.evaluation.target_finders import GroundTruth, Target

DATASET_FILE, RECORD_FILE, FORMAT_VERSION = "episode.zarr", "episode.json", 1
MATCHES_FILE = "matches.png"
MAX_ACTIONS = 100


@dataclass(frozen=True, kw_only=True)
class Options:
    out: Path
    """The output directory for index.html, episode.json and the dataset episode.zarr."""
    images: ImageKind = "none"
    """Also store each camera's color image, or its color and depth images, in the dataset."""
    cell: CellOption = None
    """A TOML file, or a built-in cell for a simulated run."""
    backend: str = Setup.backend
    """real, or a simulator for a dry run."""
    text: UseAppendAction[tuple[str, ...]] = ()
    """The target in words, such as "the mustard bottle". Repeat it, with --place, for an order."""
    place: UseAppendAction[tuple[tuple[float, float], ...]] = ()
    """The X Y, in meters in the robot's base frame, at which a target is put down. Give one for each."""
    name: UseAppendAction[tuple[str, ...]] = ()
    """The target, as the segmenter names it, such as red. With no target, the command prompts for one."""
    click: tuple[float, float] | None = None
    """A pixel of the target in the first camera's image: column and row."""
    box: tuple[float, float, float, float] | None = None
    """Two opposite corners of a box around the target."""
    masks: Literal["text", "segnet", "truth"] | None = None
    """The source of target masks, by default text for --text and segnet for --name. With truth, both options
    take the name of a simulated object."""
    yes: bool = False
    """Move without asking before each action."""
    max_actions: int = 10
    """The action limit of each target."""
    agent: str | None = None
    """dqac by default, another built-in agent, or a custom agent as module:Name."""
    checkpoint: Path | None = None
    """A run directory or weights file that replaces the shipped weights."""
    network: str | None = None
    """The module:Name of train --network, which that run's checkpoint needs again."""
    segmenter: Path | None = None
    """SegNet weights that replace the shipped weights."""
    spec: Path | None = None
    """A file of rules that every action must satisfy."""
    gripper: str | None = None
    """rg2, rg2-110, 2f85, panda, or a JSON file of dimensions. Overrides the cell's gripper."""
    max_tilt: float | None = None
    """The largest gripper tilt from vertical, 0 to 45 degrees. Overrides the cell's max_tilt."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """The device that runs the networks."""
    seed: int = 0
    """Seeds the policy, and in a simulator selects the suite's round."""
    suite: tuple[str, ...] = ()
    """In a simulator: the suite whose round number --seed is set up. Its target is the default one."""
    scenes: tuple[Path, ...] = ()
    """In a simulator: a scene file, in place of a suite."""
    objects: Path | None = None
    """In a simulator: a directory of URDF, MJCF or mesh files for the suites of household objects."""
    object_unit: ObjectUnit = "m"
    """The length unit of the bare meshes in --objects. URDF and MJCF files define their own scale."""
    noise: bool = False
    """In a simulator: add the cameras' noise."""
    gui: bool = False
    """Show the simulation in PyBullet's window."""
    coppeliasim: str = COPPELIASIM_ADDRESS
    """HOST:PORT of the running CoppeliaSim, for --backend coppeliasim."""


def run(options: Options) -> None:
    from pushgrasp.evaluation.orders import validate_order
    from pushgrasp.evaluation.runner import Runner
    from pushgrasp.evaluation.session import Session
    from pushgrasp.storage.results import check_output_conflicts
    from pushgrasp.viz.viewer import PAGE_FILE

    selection = options.click or options.box
    targets: list[Target | None] = [*options.text, *options.name] or [selection]
    _validate_options(options, len(targets))
    common_names = {field.name for field in fields(Setup)} & vars(options).keys() - {"masks"}
    runner = Runner(Setup(**{name: getattr(options, name) for name in common_names}))
    if options.place:
        validate_order(list(zip(targets, options.place, strict=True)), runner, options.max_actions)
    check_output_conflicts(options.out, PAGE_FILE, RECORD_FILE, MATCHES_FILE, f"{DATASET_FILE}/**/*")
    masks: str = options.masks or ("text" if options.text else "segnet")
    if targets == [None] and options.masks is None:
        masks = runner.get_mask_source(runner.cases[options.seed % len(runner.cases)])
    session = Session.open(runner, masks, not options.yes)
    session.keeps_all_frames = options.images != "none"
    if targets == [None] and (truth := session.ground_truth) is not None:
        targets = [_get_scene_target(truth, masks)]
    if options.place:
        _pick_order(runner, session, targets, options)
    else:
        _pick_target(runner, session, targets[0], options)


def _pick_target(runner: Runner, session: Session, target: Target | None, options: Options) -> None:
    from pushgrasp.scenes.suites import Limits

    with _close_and_save_on_error(runner, session, options):
        runner.policy.reset(options.seed)
        rollout = session.run_episode(runner.policy, Limits(options.max_actions), target=target)
    rollout.step_records = session.step_records
    _save_episode(runner, session, rollout, options)
    count_text = f"{len(rollout.step_records)} action{'s' * (len(rollout.step_records) != 1)}"
    if rollout.outcome != "success":
        raise PushGraspError(
            f"the target was not picked, after {count_text}: {rollout.refusal or rollout.outcome}"
        )
    print(
        f"Picked with {count_text}, and put {'down at the discard place' if runner.cell.discard else 'back'}."
    )


def _pick_order(runner: Runner, session: Session, targets: list[Target | None], options: Options) -> None:
    from pushgrasp.evaluation.orders import OrderItem, OrderResult, run_order
    from pushgrasp.evaluation.rollout import Rollout
    from pushgrasp.scenes.suites import Limits

    items = list(map(OrderItem, targets, options.place, strict=True))
    result = OrderResult.from_items(items)
    with _close_and_save_on_error(runner, session, options, result):
        run_order(session, runner.policy, items, Limits(options.max_actions), result, options.seed)
    rollout = Rollout(step_records=session.step_records, outcome="success")
    if not result.is_filled:
        count = sum(item.outcome != "placed" for item in result.items)
        rollout.outcome, rollout.last_observation = "refused", session.task.observe()
        rollout.refusal = f"the order is not filled: {count} of {len(items)} items are not in position"
    _save_episode(runner, session, rollout, options, result)
    if rollout.refusal:
        raise PushGraspError(rollout.refusal)


def _validate_options(options: Options, target_count: int) -> None:
    if sum(map(bool, (options.text, options.name, options.click, options.box))) > 1:
        raise InputError("give only one of --text, --name, --click and --box")
    if len(options.place) != target_count and (options.place or target_count > 1):
        raise InputError(
            f"give one --place X Y for each target, got {len(options.place)} for {target_count} targets"
        )
    if (options.text and options.masks == "segnet") or (options.name and options.masks == "text"):
        raise InputError(f"--masks {options.masks} does not take --{'text' if options.text else 'name'}")
    if options.max_actions > MAX_ACTIONS:
        raise InputError(f"--max-actions must be at most {MAX_ACTIONS}, got {options.max_actions}")
    if options.seed < 0:
        raise InputError(f"--seed must not be negative, got {options.seed}")
    if len(options.suite) + len(options.scenes) > 1:
        raise InputError("pick runs one episode: give one suite or one scene file")
    for name in ("suite", "scenes", "objects", "noise", "gui"):
        if options.backend == REAL_BACKEND and getattr(options, name):
            raise InputError(f"--{name} needs a simulator and not a real robot")


def _get_scene_target(truth: GroundTruth, masks: str) -> Target | None:
    from pushgrasp.hardware.terminal import print_message

    scene = truth.scene
    if masks != "truth" or not isinstance(scene.target, int):
        return scene.target_name
    print_message(f"The target is the scene's {scene.target_name}, by the simulator's true masks.")
    return truth.create_finder(scene.target)


@contextlib.contextmanager
def _close_and_save_on_error(
    runner: Runner, session: Session, options: Options, order: OrderResult | None = None
) -> Iterator[None]:
    """Close `session` after the block. If the block raises, then save the steps that were executed."""
    from pushgrasp.evaluation.rollout import Rollout

    try:
        with contextlib.closing(session):
            yield
    except BaseException as error:
        if session.task.has_observation:
            rollout = Rollout(
                step_records=session.step_records,
                refusal=str(error) or "interrupted",
                last_observation=session.task.observe(),
            )
            _save_episode(runner, session, rollout, options, order)
        raise


def _save_episode(
    runner: Runner, session: Session, rollout: Rollout, options: Options, order: OrderResult | None = None
) -> None:
    from pushgrasp.core.interrupts import defer_signals
    from pushgrasp.evaluation.replays import get_agent_name, render_rollout_page
    from pushgrasp.storage.atomic import write_atomically, write_json
    from pushgrasp.storage.results import stage_result
    from pushgrasp.training.diffusion.dataset_extras import EpisodeSummary
    from pushgrasp.training.diffusion.demonstrations import append_episode
    from pushgrasp.viz.viewer import PAGE_FILE

    agent, source = get_agent_name(runner.setup), {"backend": runner.setup.backend, "cell": runner.cell.name}
    turns = [item.action_indices for item in order.items] if order else [range(len(rollout.step_records))]
    record = {"version": FORMAT_VERSION, **source, "agent": agent}
    record |= rollout.to_record(options.max_actions * len(turns))
    name = next(iter(options.text + options.name), "")
    summaries = [EpisodeSummary(name, rollout.outcome, rollout.last_observation)]
    if order:
        summaries = [EpisodeSummary(item.name, item.outcome) for item in order.items]
        print(order.format_items())
        # The reasons of a single target do not apply: each item has its own.
        record |= {"failure_reason": None, **order.to_json()}
    with defer_signals(), stage_result(options.out) as staging_directory:
        write_json(staging_directory / RECORD_FILE, record | runner.evaluate_rules(rollout))
        for indices, summary in zip(turns, summaries, strict=True):
            steps = [rollout.step_records[index] for index in indices]
            steps = [step for step in steps if step.step.motion]
            append_episode(staging_directory / DATASET_FILE, steps, summary=summary, images=options.images)
        page = render_rollout_page(
            rollout.step_records,
            runner.cell,
            title=f"pick on {source['backend']}",
            agent=agent,
            outcome=rollout.outcome,
            refusal=rollout.refusal,
            last_observation=rollout.last_observation,
            spec=runner.spec,
        )
        write_atomically(staging_directory / PAGE_FILE, page)
        if session.matches_png is not None:
            write_atomically(staging_directory / MATCHES_FILE, session.matches_png)
    print(f"The episode: {options.out / PAGE_FILE}")
