"""From a model and its photos to a folder that splat trainers read."""
