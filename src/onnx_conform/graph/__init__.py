"""Edit a graph: extract, rename, prune, retype and declare. Nothing here evaluates one."""
