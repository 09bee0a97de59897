"""A small arm of six or seven joints, as MJCF and as URDF, and a cell file for it."""

import trimesh

JOINTS = (
    ("pan", 0.10, "0 0 1", 2.9),
    ("shoulder", 0.22, "0 1 0", 2.0),
    ("swivel", 0.20, "0 0 1", 2.9),
    ("elbow", 0.22, "0 -1 0", 2.6),
    ("roll", 0.20, "0 0 1", 2.9),
    ("pitch", 0.22, "0 1 0", 2.2),
    ("twist", 0.06, "0 0 1", None),
)
"""Each joint's name, height above the previous one, axis and symmetric limit. The arm is upright at zero."""
FLANGE_OFFSET, LINK_RADIUS = 0.04, 0.035
LINK_LENGTHS = (*(offset for _, offset, _, _ in JOINTS[1:]), FLANGE_OFFSET)
CELL_TOML = """version = 1
gripper = "rg2-110"
discard = [0.15, -0.45]

[arm]
model = "{model}"
flange = "tool"

[workspace]
x = [0.30, 0.70]
y = [-0.20, 0.20]

[[camera]]
eye = [0.7, 0.0, 0.9]
look_at = [0.5, 0.0, 0.0]
focal = 900
"""


def create_mjcf(joint_count=7):
    """Return a red arm on a pedestal, over a floor, with a hand on its flange. Six joints lack the swivel."""
    text = '<site name="tool" pos="0 0 0.04"/>'
    text += '<body pos="0 0 0.1"><joint type="slide"/><geom size="0.05"/></body>'
    for (name, offset, axis, limit), length in zip(JOINTS[::-1], LINK_LENGTHS[::-1], strict=True):
        joint_range = f'range="-{limit} {limit}"' * bool(limit)
        joint = f'<joint name="{name}" axis="{axis}" {joint_range}/>' * (joint_count == 7 or name != "swivel")
        geom = f'<geom type="cylinder" size="{LINK_RADIUS}" fromto="0 0 0 0 0 {length}" rgba="1 0 0 1"/>'
        text = f'<body name="{name}_link" pos="0 0 {offset}">{joint}{geom}{text}</body>'
    return (
        '<mujoco model="stick"><compiler angle="radian"/><worldbody><geom type="plane" size="1 1 1"/>'
        f'<body name="base" pos="0.3 0 0.5"><geom type="box" size="0.06 0.06 0.05" pos="0 0 0.05"/>'
        f"{text}</body></worldbody></mujoco>"
    )


def create_urdf(joint_count=7):
    """Return the same arm with no inertia, its base as a `package://` mesh, and x out of its flange."""
    geometry = '<geometry><mesh filename="package://stick/base.stl"/></geometry><origin xyz="0 0 0.05"/>'
    text, parents = f'<link name="base"><visual>{geometry}</visual></link>', ["base"]
    for (name, offset, axis, limit), length in zip(JOINTS, LINK_LENGTHS, strict=True):
        kind = "fixed" if joint_count == 6 and name == "swivel" else "revolute" if limit else "continuous"
        geometry = (
            f'<origin xyz="0 0 {length / 2}"/>'
            f'<geometry><cylinder radius="{LINK_RADIUS}" length="{length}"/></geometry>'
        )
        text += (
            f'<link name="{name}_link"><collision>{geometry}</collision>'
            f'<visual>{geometry}<material name="red"><color rgba="1 0 0 1"/></material></visual></link>'
            f'<joint name="{name}" type="{kind}"><parent link="{parents[-1]}"/><child link="{name}_link"/>'
            f'<origin xyz="0 0 {offset}"/><axis xyz="{axis}"/>'
            + f'<limit lower="-{limit}" upper="{limit}" effort="50" velocity="2"/>' * bool(limit)
            + "</joint>"
        )
        parents.append(f"{name}_link")
    return (
        f'<robot name="stick">{text}<link name="tool"/><joint name="mount" type="fixed"><child link="tool"/>'
        f'<parent link="twist_link"/><origin xyz="0 0 {FLANGE_OFFSET}" rpy="0 -1.5707963268 0"/>'
        "</joint></robot>"
    )


def write_cell(directory, model="arm.xml", joint_count=7, model_edit=("", ""), cell_edit=("", "")):
    """Write the arm and its cell file, each after an (old, new) replacement. Return the cell file's path."""
    text = create_urdf(joint_count) if model.endswith(".urdf") else create_mjcf(joint_count)
    (directory / model).write_text(text.replace(*model_edit))
    trimesh.creation.box((0.12, 0.12, 0.1)).export(directory / "base.stl")
    (directory / "cell.toml").write_text(CELL_TOML.format(model=model).replace(*cell_edit))
    return directory / "cell.toml"
