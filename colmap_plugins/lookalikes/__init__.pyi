from .detection import Evidence as Evidence
from .detection import Lookalike as Lookalike
from .detection import find_lookalikes as find_lookalikes
from .removal import RemovalSummary as RemovalSummary
from .removal import RemovedPair as RemovedPair
from .removal import remove_lookalikes as remove_lookalikes
