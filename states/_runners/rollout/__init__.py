"""Takes a change through a Kubernetes cluster, node by node."""
