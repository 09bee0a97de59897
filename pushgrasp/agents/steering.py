"""The inference options of the diffusion agents. The command line's help imports this, so it stays light."""

from dataclasses import dataclass, fields
from typing import Literal

from pushgrasp.core.errors import InputError

DIFFUSION_AGENTS = ("diffusion", "decision-diffuser")
_AGENTS_BY_OPTION = {
    "ranked": ("diffusion",),
    "conditions": ("decision-diffuser",),
    "guidance": ("decision-diffuser",),
}


@dataclass(frozen=True)
class Steering:
    """How a diffusion agent samples and selects its actions."""

    ranked: bool = False
    """For diffusion: select among the samples by the default agent's maps."""
    conditions: tuple[str, ...] = ("high-return",)
    """For decision-diffuser: conditions that must all hold. They are high-return; ends-SIDE or keeps-SIDE,
    with SIDE east (+x), north (+y), west or south; shove or clear; not-NAME for a negation; or none."""
    guidance: float = 5.0
    """For decision-diffuser: the classifier-free guidance weight of each condition, from 0 to 10."""
    sampler: Literal["ddim", "ddpm"] = "ddim"
    """The sampler of either diffusion agent."""
    denoising_steps: int = 10
    """The number of denoising steps, from 1 to 100."""

    def check(self, agent: str) -> None:
        """Raise `InputError` for a value out of range, or for an option that `agent` would ignore."""
        for field in fields(self):
            agents = _AGENTS_BY_OPTION.get(field.name, DIFFUSION_AGENTS)
            if getattr(self, field.name) != field.default and agent not in agents:
                raise InputError(
                    f"--{field.name.replace('_', '-')} is for {' or '.join(agents)}, not for {agent}"
                )
        if not 0 <= self.guidance <= 10:
            raise InputError(f"--guidance must be in [0, 10], got {self.guidance}")
