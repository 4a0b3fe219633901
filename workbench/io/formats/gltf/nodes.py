"""Computes the world transforms that glTF's nodes and skins give to its meshes."""

import numpy as np

from workbench.errors import FileFormatError
from workbench.io.formats.gltf.document import Document, Json, extension_error

_MATRIX_BYTES = 4 * 4 * 8


def world_matrices(document: Document) -> dict[int, np.ndarray]:
    """The transform (4, 4) from each node's space to world space, by the node's index."""
    nodes = document.tree.get("nodes", [])
    children = [child for node in nodes for child in node.get("children", [])]
    roots = {root for scene in document.tree.get("scenes", []) for root in scene.get("nodes", [])}
    if len(set(children)) < len(children) or not roots.isdisjoint(children):
        raise FileFormatError("its nodes do not form a tree: one has two parents, or is its own ancestor")
    matrices = {}
    stack = [(root, np.eye(4)) for root in _root_nodes(nodes)]
    while stack:
        index, parent = stack.pop()
        node = document.entry("node", index)
        matrices[index] = parent @ _local_matrix(node)
        stack += [(child, matrices[index]) for child in node.get("children", [])]
    return matrices


def visible_nodes(document: Document) -> list[int]:
    """The visible nodes of the default scene, in the file's order. `world_matrices` must rule out cycles."""
    tree = document.tree
    if tree.get("scenes"):
        stack = list(set(document.entry("scene", tree.get("scene", 0)).get("nodes", [])))
    else:
        stack = _root_nodes(tree.get("nodes", []))
    visible = []
    while stack:
        node = document.entry("node", index := stack.pop())
        extensions = node.get("extensions", {})
        if "EXT_mesh_gpu_instancing" in extensions:
            raise extension_error("EXT_mesh_gpu_instancing")
        if extensions.get("KHR_node_visibility", {}).get("visible", True):
            visible.append(index)
            stack += node.get("children", [])
    return sorted(visible)


def joint_matrices(document: Document, skin: Json, world: dict[int, np.ndarray]) -> np.ndarray:
    """For each joint of a skin, the transform (J, 4, 4) from the mesh as it is stored to its pose."""
    document.reserve(_MATRIX_BYTES * len(skin["joints"]))
    joints = np.array([world[joint] for joint in skin["joints"]])
    if "inverseBindMatrices" not in skin:
        return joints
    return joints @ document.read_accessor(skin["inverseBindMatrices"])[: len(joints)].swapaxes(1, 2)


def skin_matrices(document: Document, attributes: dict[str, int], joints: np.ndarray) -> np.ndarray:
    """Each vertex's blend (V, 4, 4) of its joints' matrices. A vertex without weights stays where it is."""
    num_verts = document.entry("accessor", attributes["POSITION"])["count"]
    document.reserve(_MATRIX_BYTES * num_verts)
    blend, total = np.zeros((num_verts, 4, 4)), np.zeros((num_verts, 1, 1))
    for name in [name for name in attributes if name.startswith("JOINTS_")]:
        indices = document.read_accessor(attributes[name])
        weights = document.read_accessor(attributes[name.replace("JOINTS", "WEIGHTS")], normalized=True)
        indices = np.where(weights == 0, 0, indices)
        if indices.min() < 0 or indices.max() >= len(joints):
            raise FileFormatError(f"{name} names a joint that its skin does not have")
        for index, weight in zip(indices.T, weights.T[..., None, None], strict=True):
            blend += weight * joints[index]
            total += weight
    # Quantized weights do not quite add up to 1.
    return np.where(total > 0, blend / total, np.eye(4))


def _root_nodes(nodes: list[Json]) -> list[int]:
    return list(set(range(len(nodes))) - {child for node in nodes for child in node.get("children", [])})


def _local_matrix(node: Json) -> np.ndarray:
    matrix = np.eye(4)
    if "rotation" in node:
        x, y, z, w = np.divide(node["rotation"], np.linalg.norm(node["rotation"]) or 1)
        cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
        matrix[:3, :3] += 2 * (w * cross + cross @ cross)
    matrix[:3, :3] *= np.reshape(node.get("scale", [1, 1, 1]), 3)
    matrix[:3, 3] = np.reshape(node.get("translation", [0, 0, 0]), 3)
    return np.reshape(node["matrix"], (4, 4)).T @ matrix if "matrix" in node else matrix
