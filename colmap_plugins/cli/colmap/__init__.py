"""COLMAP's commands and pycolmap's functions, on this package's pipeline."""
