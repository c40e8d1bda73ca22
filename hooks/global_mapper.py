"""Map with pycolmap's global mapper: a template for any mapper of your own.

    colmap-plugins map database.db --output sparse --plugin hooks/global_mapper.py

It solves for all poses at once, so it relies on the focal lengths. Those that are only guessed are first
estimated from the pairs.
"""

import pycolmap

import colmap_plugins as cp


@cp.hookimpl
def map_images(graph, database, options):
    path = database()  # a scratch copy, so the user's cameras and geometries stay as they are
    if not all(image.camera.has_prior_focal_length for image in graph.images.values()):
        pycolmap.calibrate_view_graph(path)
    settings = {"random_seed": options.seed, "num_threads": options.num_threads}
    return pycolmap.global_mapping(path, options.images or path.parent, path.parent, settings)
