"""Where glTF's nodes and skins put its meshes."""

import numpy as np

from workbench.errors import FileFormatError
from workbench.io.formats.gltf.document import Document, Json, unread_extension


def world_matrices(document: Document) -> dict[int, np.ndarray]:
    """Each node's transform (4, 4), with those of its ancestors."""
    nodes = document.tree.get("nodes", [])
    children = [child for node in nodes for child in node.get("children", [])]
    roots = {root for scene in document.tree.get("scenes", []) for root in scene.get("nodes", [])}
    if len(set(children)) < len(children) or not roots.isdisjoint(children):
        raise FileFormatError("its nodes do not form a tree: one has two parents, or is its own ancestor")
    matrices = {}
    pending = [(root, np.eye(4)) for root in _parentless(nodes)]
    while pending:
        index, parent = pending.pop()
        node = document.entry("node", index)
        matrices[index] = parent @ _local_matrix(node)
        pending += [(child, matrices[index]) for child in node.get("children", [])]
    return matrices


def shown_nodes(document: Document) -> list[int]:
    """The visible nodes of the default scene, in the file's order. They must be known to form a tree."""
    tree = document.tree
    if tree.get("scenes"):
        pending = list(set(document.entry("scene", tree.get("scene", 0)).get("nodes", [])))
    else:
        pending = _parentless(tree.get("nodes", []))
    shown = []
    while pending:
        node = document.entry("node", index := pending.pop())
        extensions = node.get("extensions", {})
        if "EXT_mesh_gpu_instancing" in extensions:
            raise unread_extension("EXT_mesh_gpu_instancing")
        if extensions.get("KHR_node_visibility", {}).get("visible", True):
            shown.append(index)
            pending += node.get("children", [])
    return sorted(shown)


def joint_matrices(document: Document, skin: Json, world: dict[int, np.ndarray]) -> np.ndarray:
    """For each joint of a skin, the transform (J, 4, 4) from the mesh as it is stored to its pose."""
    document.reserve(128 * len(skin["joints"]))
    joints = np.array([world[joint] for joint in skin["joints"]])
    if "inverseBindMatrices" not in skin:
        return joints
    return joints @ document.array(skin["inverseBindMatrices"])[: len(joints)].swapaxes(1, 2)


def skin_matrices(document: Document, attributes: dict[str, int], joints: np.ndarray) -> np.ndarray:
    """Each vertex's blend (V, 4, 4) of its joints' matrices. A vertex without weights stays where it is."""
    count = document.entry("accessor", attributes["POSITION"])["count"]
    document.reserve(128 * count)
    blend, total = np.zeros((count, 4, 4)), np.zeros((count, 1, 1))
    for name in [name for name in attributes if name.startswith("JOINTS_")]:
        indices = document.array(attributes[name])
        weights = document.array(attributes[name.replace("JOINTS", "WEIGHTS")], normalized=True)
        indices = np.where(weights == 0, 0, indices)
        if indices.min() < 0 or indices.max() >= len(joints):
            raise FileFormatError(f"{name} names a joint that its skin does not have")
        for index, weight in zip(indices.T, weights.T[..., None, None], strict=True):
            blend += weight * joints[index]
            total += weight
    # Quantized weights do not quite add up to 1.
    return np.where(total > 0, blend / total, np.eye(4))


def _parentless(nodes: list[Json]) -> list[int]:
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
