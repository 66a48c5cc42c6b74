"""A message broker on virtual time, which journals every operation."""

from sim.bus.broker import Broker
from sim.bus.delivery import Delivery
from sim.bus.message import Hop, Message, Parked
from sim.bus.subjects import DEAD_LETTER, INVALID
from sim.bus.subscription import Subscription

__all__ = ["DEAD_LETTER", "INVALID", "Broker", "Delivery", "Hop", "Message", "Parked", "Subscription"]
