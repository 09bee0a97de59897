"""The construction of any agent, by name or from a checkpoint."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pushgrasp.agents.custom import create_custom_policy
from pushgrasp.agents.policy import Policy
from pushgrasp.agents.steering import DIFFUSION_AGENTS, Steering
from pushgrasp.cells.loading import load_cell
from pushgrasp.core.cell import PAPER, Cell
from pushgrasp.core.errors import InputError, create_choice_error
from pushgrasp.core.gripper import Gripper
from pushgrasp.core.importing import get_import_name, import_callable, is_import_name
from pushgrasp.storage.records import parse_record
from pushgrasp.storage.weights import SHIPPED_WEIGHTS_DIRECTORY, WEIGHTS_FILE, read_description

if TYPE_CHECKING:
    from pushgrasp.agents.sampling.space import ActionSpace
    from pushgrasp.safety.shield import Decoding, Shield
    from pushgrasp.safety.specification import Specification

FIXED_AGENTS = ("random", "blind-grasp", "scripted", "planner")
AGENTS = ("dqac", *FIXED_AGENTS, "grasp-only", "vpg", "git", *DIFFUSION_AGENTS)
PAPER_CHECKPOINT = "paper"
"""The checkpoint name of the shipped weights of the paper preset, unless a path of that name exists."""


def load_policy(
    checkpoint: str | Path | None = None,
    *,
    agent: str | Callable[..., Policy] | None = None,
    cell: str | Path | Cell | None = None,
    gripper: str | Gripper | None = None,
    # Quoted, so that `inspect.signature` needs no import of the shield.
    spec: "str | Path | Specification | None" = None,  # noqa: UP037
    decoding: "Decoding" = "hard",  # noqa: UP037
    device: str = "auto",
    search: str | Path = "belief",
    task: str = "target",
    foresight: bool = True,
    steering: Steering | None = None,
    trained_cell: bool = True,
    max_tilt: float | None = None,
    network: str | Callable[..., object] | None = None,
) -> Policy:
    """Return a policy that is ready to `reset` and `act`.

    Args:
        checkpoint: A run directory or a weights file, instead of the shipped weights.
        agent: One of `AGENTS`, or your own class or function, as an object or as "module:Name". The default
            is the checkpoint's agent, or dqac.
        cell: A name, a TOML file or a `Cell`. The default is the checkpoint's cell, unless that is `paper`.
            Without a cell, the agent infers the fixed obstacles from each heightmap.
        gripper: A preset, a JSON file or a `Gripper`, instead of the cell's.
        spec: The shield's specification: a file, a formula or a `Specification`.
        decoding: How the shield enforces it: "hard", "robust", "filter" or "off".
        device: "auto", "cpu" or "cuda".
        search: How to locate a hidden target: "belief", "tallest", or a run of `train --agent search`.
        task: "target", or "clear" to take every object, which needs no target.
        foresight: Whether the planar model rescores the pushes of the default agent, and those of Decision
            Diffuser under constraints.
        steering: The options of the diffusion agents.
        trained_cell: If false, only the gripper comes from the checkpoint's cell, for frames from elsewhere.
        max_tilt: The largest angle from vertical, in degrees, instead of the cell's. Without a cell it is 0.
        network: The class or "module:Name" of `train --network`, which that run's checkpoint needs again.
    """
    from pushgrasp.agents.sampling.space import ActionSpace

    if task not in ("target", "clear"):
        raise create_choice_error("task", task, ("target", "clear"))
    resolved = load_cell(cell or read_checkpoint_cell(checkpoint, agent), gripper, max_tilt)
    # A run in the default cell implies nothing about the table at which its weights are used.
    is_default = resolved == replace(PAPER, gripper=resolved.gripper, max_tilt=resolved.max_tilt)
    cell = None if cell is None and (is_default or not trained_cell) else resolved
    tilt_limit = resolved.max_tilt if cell else max_tilt or 0.0
    space, shield = ActionSpace(resolved.gripper, cell=cell, removals=True, max_tilt=tilt_limit), None
    if spec is not None:
        from pushgrasp.safety.shield import Shield
        from pushgrasp.safety.specification import load_specification

        shield = Shield(load_specification(spec, cell, task), decoding, space.gripper, cell=cell)
    steering = steering or Steering()
    network = get_import_name(network) if callable(network) else network
    if network is not None and (checkpoint is None or _is_custom(agent)):
        raise InputError(f"--network {network} needs the --checkpoint that it trained, and no custom --agent")
    if _is_custom(agent):
        factory = agent if callable(agent) else import_callable(str(agent), "agent")
        steering.check(str(agent))
        arguments: dict[str, object] = {
            "checkpoint": checkpoint,
            "cell": cell,
            "gripper": space.gripper,
            "device": device,
        }
        arguments |= {"task": task, "shield": shield, "search": search, "space": space}
        policy = create_custom_policy(factory, arguments)
    else:
        if agent is None and checkpoint is not None:
            agent = read_description(find_weights(checkpoint, None)).get("agent")
        name = str(agent or "dqac")
        if name not in AGENTS:
            raise create_choice_error("agent", name, (*AGENTS, "your own module:Name"))
        if task == "clear" and name in DIFFUSION_AGENTS:
            raise InputError(f"the {name} agent needs a named target, so it cannot clear a table")
        if network is not None and name in DIFFUSION_AGENTS:
            raise InputError(f"--network does not apply to the {name} agent")
        steering.check(name)
        policy = _create_built_in_policy(
            name, checkpoint, space, device, shield, search, foresight, steering, network
        )
    if task == "clear":
        from pushgrasp.agents.clearing import ClearingPolicy
        from pushgrasp.agents.mapping import MappingPolicy

        if isinstance(policy, MappingPolicy):
            return ClearingPolicy(policy)
    return policy


def read_checkpoint_cell(checkpoint: str | Path | None, agent: object = None) -> Cell | None:
    """Return the cell that `checkpoint` records, or None. The checkpoint of a custom `agent` is not read."""
    if checkpoint is None or _is_custom(agent) or agent in FIXED_AGENTS:
        return None
    path = find_weights(checkpoint, None)
    stored = read_description(path).get("cell")
    return None if stored is None else parse_record(Cell, stored, path)


def _is_custom(agent: object) -> bool:
    return callable(agent) or is_import_name(str(agent))


def _create_built_in_policy(
    agent: str,
    checkpoint: str | Path | None,
    space: ActionSpace,
    device: str,
    shield: Shield | None,
    search: str | Path,
    foresight: bool,
    steering: Steering,
    network: str | None,
) -> Policy:
    if agent in FIXED_AGENTS:
        if checkpoint is not None:
            raise InputError(f"the {agent} agent learns nothing, so it takes no checkpoint")
        from pushgrasp.agents.baselines import create_baseline

        return create_baseline(agent, space, shield, search)
    path = find_weights(checkpoint, agent)

    from pushgrasp.networks.device import find_device

    if agent == "diffusion":
        from pushgrasp.agents.diffusion_policy.agent import load_diffusion_agent

        return load_diffusion_agent(path, space, find_device(device), shield, search, steering)
    if agent == "decision-diffuser":
        from pushgrasp.agents.decision_diffuser.agent import load_decision_diffuser

        return load_decision_diffuser(path, space, find_device(device), shield, search, steering, foresight)
    from pushgrasp.agents.affordance.agent import LearnedPolicy
    from pushgrasp.agents.affordance.model import AgentModel

    return LearnedPolicy(
        AgentModel.load(path, network), space, find_device(device), shield, search, foresight
    )


def find_weights(checkpoint: str | Path | None, agent: str | None) -> Path:
    """Return the weights file of `checkpoint`, or the shipped one. It must hold `agent`, if that is given."""
    if checkpoint is None:
        path = SHIPPED_WEIGHTS_DIRECTORY / f"{agent or 'dqac'}.safetensors"
        if not path.exists():
            raise InputError(
                f"no weights ship for the {agent} agent: run `pushgrasp train --agent {agent} --out DIR` "
                "and give DIR as the checkpoint"
            )
        return path
    if str(checkpoint) == PAPER_CHECKPOINT and not Path(checkpoint).exists():
        checkpoint = SHIPPED_WEIGHTS_DIRECTORY / f"{PAPER_CHECKPOINT}.safetensors"
    path = Path(checkpoint) / WEIGHTS_FILE if Path(checkpoint).is_dir() else Path(checkpoint)
    stored_agent = read_description(path).get("agent", agent)
    if agent not in (None, stored_agent):
        raise InputError(f"{path} holds a {stored_agent} agent, not {agent}")
    return path
