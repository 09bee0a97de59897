"""The paper's methods, and the results that its text states."""

from dataclasses import dataclass

from pushgrasp.training.reproduction.settings import MethodKey
from pushgrasp.training.settings import Ablation

CITATION = (
    "Wu Peiliang, Liu Ruijun, Mao Bingyi, Shi Haoyang, Chen Wenbai and Gao Guowei, “A Self-supervised "
    "Learning Method of Target Pushing-Grasping Skills Based on Affordance Map”, Robot 44(4), 385–398, 2022."
)
DOI = "10.13973/j.cnki.robot.210265"


@dataclass(frozen=True)
class Method:
    """The display name of a method, and its options of `train --preset paper`."""

    name: str
    agent: str
    ablate: tuple[Ablation, ...] = ()


RANDOM_AGENT = "random"
METHODS: dict[MethodKey, Method] = {
    "rand": Method("RAND", RANDOM_AGENT),
    "grasping-only": Method("Grasping-only", "grasp-only"),
    "vpg": Method("VPG", "vpg"),
    "git": Method("GIT", "git"),
    "no-dqac": Method("RGSA-Net, no DQAC", "dqac", ("no-dqac",)),
    "plain-backbone": Method("DQAC, plain backbone", "dqac", ("plain-blocks", "no-residual-scalars")),
    "full": Method("RGSA-Net + DQAC", "dqac"),
}

PUBLISHED_RESULTS: dict[str, dict[MethodKey, tuple[str, str]]] = {
    "training": {"vpg": ("about 60", ""), "git": ("60–70", ""), "full": ("about 90", "")},
    "loose": {"git": ("89.5", ""), "plain-backbone": ("92.9", ""), "full": ("95.3", "1.41")},
    "tight": {
        "rand": ("10–35", "over 4.3"),
        "grasping-only": ("10–35", "over 4.3"),
        "vpg": ("60–75", "4.0"),
        "git": ("over 85", "about 3.6"),
        "full": ("91.1", "3.4"),
    },
    "occluded": {
        "rand": ("about 50", ""),
        "grasping-only": ("about 50", ""),
        "vpg": ("78", "7.65"),
        "git": ("89.2", "7.18"),
        "full": ("93.8", "5.44"),
    },
}
"""Success in per cent and mean actions, by test and method. They are text, as several are ranges."""
