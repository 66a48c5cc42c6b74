"""A module that draws entropy and uses the clock when it is imported."""

import random
import time
import uuid

SIDE_EFFECTS = random.random(), uuid.uuid4(), time.sleep(0.001), time.time()
