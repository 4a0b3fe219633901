"""torch_cluster's searches and sampling over our operators: import them from here instead.

Where torch_cluster's CPU and CUDA kernels differ, these follow the CUDA kernels, on every device.
"""

from workbench.compat.torch_cluster.fps import fps
from workbench.compat.torch_cluster.knn import knn, knn_graph
from workbench.compat.torch_cluster.nearest import nearest
from workbench.compat.torch_cluster.radius import radius, radius_graph

__all__ = ["fps", "knn", "knn_graph", "nearest", "radius", "radius_graph"]
