"""Inspection options. This module imports no heavy library, as the command-line help is built from it."""

from dataclasses import dataclass

from pushgrasp.evaluation.settings import Setup


@dataclass(frozen=True, kw_only=True)
class Inspection(Setup):
    """A `Setup`, with the episodes to record and what to display."""

    case: str | None = None
    """The name of one scene, such as tight-3. The default is every scene of the suite."""
    round: int = 0
    """The zero-based index of the first round. With the same --seed, it is the episode that evaluate ran."""
    rounds: int = 1
    """The number of rounds per scene."""
    compare: str | None = None
    """A second checkpoint, agent name or module:Name, which runs the same scenes side by side."""
    whole_workspace: bool = False
    """Compute the maps over the whole workspace instead of only around the target."""
    video: bool = False
    """Add an animation of the first episode to the top of the page."""
