"""Binary codes and hash tables of descriptors, which the matcher and the pruner both search."""
