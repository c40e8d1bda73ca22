"""The cells that an image is cut into, so that a richly textured copy cannot outvote its surroundings."""

import numpy as np

GRID = 12  # cells a side: fine enough to outline a copy, with several matches in each
NUM_CELLS = GRID**2
_COLUMNS, _ROWS = np.arange(NUM_CELLS) % GRID, np.arange(NUM_CELLS) // GRID
CENTERS = np.c_[(_COLUMNS + 0.5) / GRID, (_ROWS + 0.5) / GRID]
ADJACENT = abs(_COLUMNS - _COLUMNS[:, None]) + abs(_ROWS - _ROWS[:, None]) <= 1
MISSING_PENALTY = 6  # an exponent, by which a tenth of the cells missing halves a pair's strength


def cells_of(places: np.ndarray) -> np.ndarray:
    """(N,) uint8, from (N, 2) shares of an image's sides."""
    columns, rows = (places * GRID).clip(0, GRID - 1).astype(np.uint8).T
    return rows * np.uint8(GRID) + columns
