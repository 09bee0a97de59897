"""Loading of the stock models, and control of their motors."""

from pushgrasp.core.errors import BackendError
from pushgrasp.sim.coppelia.connection import VERSION_NOTE, RemoteSim


def load_model(sim: RemoteSim, path: str) -> int:
    """Load the model at `path` without its scripts, which would also drive the joints."""
    model = sim.loadModel(f"{sim.getStringProperty(sim.handle_app, 'resourcePath')}/models/{path}")
    if scripts := find_parts(sim, model, sim.sceneobject_script):
        sim.removeObjects(scripts)
    return int(model)


def find_parts(sim: RemoteSim, model: int, kind: int) -> list[int]:
    """Return the handles of the objects of type `kind` in `model`, each after its parent."""
    return list(sim.getObjectsInTree(model, kind, 0))


def find_part(sim: RemoteSim, model: int, alias: str) -> int:
    handle = sim.getObject(f"./{alias}", {"proxy": model, "noError": True})
    if handle < 0:
        raise BackendError(
            f"CoppeliaSim's {sim.getObjectAlias(model)} model has no part {alias!r}; {VERSION_NOTE}"
        )
    return int(handle)


def configure_servo(sim: RemoteSim, joint: int, speed: float, force: float) -> None:
    """Make `joint` a position servo with unit gain. The stock gain would lag a push by over 10 mm."""
    sim.setIntProperty(joint, "jointMode", sim.jointmode_dynamic)
    sim.setIntProperty(joint, "dynCtrlMode", sim.jointdynctrl_position)
    sim.setIntProperty(joint, "dynPosMode", 0)
    sim.setFloatArrayProperty(joint, "bullet.posPid", [1.0, 0.0, 0.0])
    _, *smoothing = sim.getFloatArrayProperty(joint, "maxVelAccelJerk")
    sim.setFloatArrayProperty(joint, "maxVelAccelJerk", [float(speed), *smoothing])
    sim.setJointTargetForce(joint, force)
