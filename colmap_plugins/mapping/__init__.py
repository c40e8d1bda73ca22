"""From a view graph to models."""
