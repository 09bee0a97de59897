"""Recording of a few episodes in full, for the viewer, figures and exported arrays."""

import html
import io
import itertools
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pushgrasp.agents.registry import AGENTS
from pushgrasp.agents.steering import Steering
from pushgrasp.core.errors import InputError, create_choice_error
from pushgrasp.core.importing import is_import_name
from pushgrasp.evaluation.commands import format_options, serialize_setup
from pushgrasp.evaluation.inspection.settings import Inspection
from pushgrasp.evaluation.inspection.whole_maps import extend_maps_to_workspace
from pushgrasp.evaluation.networks import assign_networks
from pushgrasp.evaluation.replays import animate_episode, record_episode
from pushgrasp.evaluation.runner import MAX_ROUNDS, Runner, compute_episode_seed, get_agent_name
from pushgrasp.evaluation.settings import REAL_BACKEND
from pushgrasp.scenes.suites import SUITES, Case
from pushgrasp.storage.results import write_result
from pushgrasp.viz.recording import Recording
from pushgrasp.viz.viewer import PAGE_FILE, render_viewer

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ANIMATION_FILE = "animation.gif"
MAX_EPISODES = 64
MAX_STEPS = 200
"""The number of initial steps that are recorded per episode."""


@dataclass(frozen=True, eq=False, repr=False)
class InspectionResult:
    """The result of `inspect`, which a notebook displays as the viewer.

    `step`, `episode` and `agent` are zero-based indices. Agent 1 is the one in `Inspection.compare`.
    """

    episodes: tuple[tuple[Recording, ...], ...]
    """The recordings, indexed [episode][agent]."""
    animation: bytes | None = None
    """A GIF of the first episode."""

    def arrays(self, step: int = 0, episode: int = 0, agent: int = 0) -> dict[str, np.ndarray]:
        """Return the observation, action and maps of one step as arrays, by name."""
        return self.episodes[episode][agent].recorded_steps[step].export_arrays()

    def figure(self, step: int = 0, episode: int = 0, agent: int = 0) -> Figure:
        """Return a Matplotlib figure of one step."""
        from pushgrasp.viz.figure import create_step_figure

        return create_step_figure(self.episodes[episode][agent], step)

    def render_page(self) -> bytes:
        """Return the HTML of the viewer."""
        return render_viewer(self.episodes, self.animation)

    def save(self, output_directory: str | Path, png: bool = False) -> Path:
        """Write the page, any animation and, if `png`, a figure of each step. Return the path of the page.

        An earlier result in `output_directory` moves to `earlier-N/`.
        """
        files = {PAGE_FILE: self.render_page()} | ({ANIMATION_FILE: self.animation} if self.animation else {})
        for episode, recordings in enumerate(self.episodes if png else ()):
            for agent, recording in enumerate(recordings):
                for step in range(len(recording.recorded_steps)):
                    name, buffer = (
                        f"episode-{episode + 1}-step-{step + 1}{'-compared' * agent}.png",
                        io.BytesIO(),
                    )
                    self.figure(step, episode, agent).savefig(buffer, format="png")
                    files[name] = buffer.getvalue()
        write_result(output_directory, files)
        return Path(output_directory) / PAGE_FILE

    def _repr_html_(self) -> str:
        page = html.escape(self.render_page().decode())
        return f'<iframe srcdoc="{page}" style="width: 100%; height: 900px; border: 0"></iframe>'


def inspect(settings: Inspection | None = None) -> InspectionResult:
    """Run and record the episodes in `settings`, by default one round of each scene of the tight suite."""
    settings = settings or Inspection()
    if settings.round < 0 or not 1 <= settings.rounds <= MAX_ROUNDS - settings.round:
        raise InputError(
            f"--round must be at least 0 and --rounds at least 1, with a sum of at most {MAX_ROUNDS:,}; "
            f"got {settings.round} and {settings.rounds}"
        )
    if settings.backend == REAL_BACKEND:
        raise InputError("inspect requires a simulator; for --backend real, `pushgrasp pick` writes the page")
    runners = _create_runners(settings)
    cases = _select_cases(runners[0].cases, settings.case)
    if (episode_count := len(cases) * settings.rounds) > MAX_EPISODES:
        raise InputError(
            f"a page holds at most {MAX_EPISODES} episodes, got {episode_count}: lower --rounds or use --case"
        )
    seeds = [compute_episode_seed(settings.seed, settings.round + index) for index in range(settings.rounds)]
    # Load the second agent now, so that its errors appear before the first agent's episodes run.
    for runner in runners[1:]:
        if not runner.is_backend_shared:
            _ = runner.policy
    recordings_by_agent: list[list[Recording]] = []
    animation = None
    for runner, label in zip(runners, _create_agent_labels(runners), strict=True):
        recordings: list[Recording] = []
        with runner:
            for case, seed in itertools.product(cases, seeds):
                is_animated = settings.video and not recordings_by_agent and not recordings
                episode = runner.episode(case, seed, is_animated, detailed=MAX_STEPS)
                recording = replace(record_episode(runner, episode), agent=label)
                if settings.whole_workspace:
                    recording = extend_maps_to_workspace(recording, runner.policy)
                recordings.append(recording)
                if is_animated:
                    animation = animate_episode(runner, episode)
        recordings_by_agent.append(recordings)
    return InspectionResult(tuple(zip(*recordings_by_agent, strict=True)), animation)


def _create_runners(settings: Inspection) -> list[Runner]:
    """Return the runner of `settings`, followed by that of `settings.compare` if it is set."""
    if (case := settings.case) is not None and not settings.suite and not settings.scenes:
        settings = replace(settings, suite=(case if case in SUITES else case.partition("-")[0],))
    if (name := settings.compare) is None:
        return [Runner(settings)]
    is_agent_name = name in AGENTS or (is_import_name(name) and not Path(name).exists())
    agent, checkpoint = (name, None) if is_agent_name else (None, Path(name))
    networks = assign_networks(
        [settings.checkpoint, checkpoint], [settings.network] if settings.network else []
    )
    first = Runner(replace(settings, network=networks[0]))
    # The scenes must be identical, so the first agent's cell overrides that of the second checkpoint.
    second = replace(
        settings,
        agent=agent,
        checkpoint=checkpoint,
        network=networks[1],
        steering=Steering(),
        cell=first.cell,
    )
    return [first, Runner(second)]


def _create_agent_labels(runners: list[Runner]) -> list[str]:
    """Return the agents' names. Equal names get the prefixes A and B, and the options that differ."""
    names = [get_agent_name(runner.setup) for runner in runners]
    if len(set(names)) == len(names):
        return names
    first, second = (serialize_setup(runner.setup)["steering"] for runner in runners)
    return [" ".join([f"A: {names[0]}", *format_options(first, second)]), f"B: {names[1]}"]


def _select_cases(cases: list[Case], name: str | None) -> list[Case]:
    selected = [case for case in cases if name in (None, case.name)]
    if not selected:
        raise create_choice_error("case", name, (case.name for case in cases))
    return selected
