"""Running the per-pair stages on threads or a cluster, within a memory limit."""
