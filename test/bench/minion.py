"""A minion that costs what an installed one costs."""

from rig.salt import Minion


def packaged_minion(folder, socket):
    """It logs at Salt's default level, and keeps its modules' bytecode whatever the caller's shell says."""
    prefix = ("env", "--unset", "PYTHONDONTWRITEBYTECODE")
    return Minion(folder, socket, config={"log_level_logfile": "warning"}, prefix=prefix)
