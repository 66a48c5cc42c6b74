"""A simulated company: its services, their files, and the rules that define a fix."""

from sim.world.checker.formats import SHARED_FILE
from sim.world.world import World

__all__ = ["SHARED_FILE", "World"]
