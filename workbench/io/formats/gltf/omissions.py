"""Lists what a glTF file holds that `load` leaves out, or that `save` could not write again."""

from workbench.io.formats.gltf.attributes import data_name
from workbench.io.formats.gltf.document import POINTS, STRIP, TRIANGLES, UINT, VECTOR_SHAPES, Json

_NODE_CONTENTS = {"mesh", "children", "camera", "extensions"}
# The specification's defaults
_DEFAULT_MATERIAL = {
    "alphaMode": "OPAQUE",
    "doubleSided": False,
    "emissiveFactor": [0, 0, 0],
    "baseColorFactor": [1, 1, 1, 1],
    "metallicFactor": 1,
    "roughnessFactor": 1,
}


def list_omissions(tree: Json, visible: list[int]) -> tuple[str, ...]:
    """A short phrase for each kind of omitted content. `visible` lists the nodes that were read."""
    nodes, meshes = tree.get("nodes", []), tree.get("meshes", [])
    primitives = [primitive for mesh in meshes for primitive in mesh.get("primitives", [])]
    modes = {primitive.get("mode", TRIANGLES) for primitive in primitives}
    mesh_nodes = [nodes[index] for index in visible if "mesh" in nodes[index]]
    is_all_visible = len(visible) == len(nodes) and len({node["mesh"] for node in mesh_nodes}) == len(meshes)
    kinds = {
        "texture images": tree.get("images"),
        "material parameters": any(map(_has_parameters, tree.get("materials", []))),
        "animations": tree.get("animations"),
        "skins": tree.get("skins"),
        "morph targets": any(primitive.get("targets") for primitive in primitives),
        "cameras": tree.get("cameras"),
        "lines": modes - {POINTS, TRIANGLES, STRIP},
        "points beside triangles": POINTS in modes and modes & {TRIANGLES, STRIP},
        "other scenes": len(tree.get("scenes", [])) > 1,
        "parts that the scene does not show": mesh_nodes and not is_all_visible,
        "a hierarchy of nodes": len(mesh_nodes) > 1 and _has_hierarchy(nodes),
        "empty nodes": not tree.get("skins") and any(_NODE_CONTENTS.isdisjoint(node) for node in nodes),
        "custom properties": _has_extras(tree),
        "a copyright notice": tree.get("asset", {}).get("copyright"),
    }
    extensions = [name for name in tree.get("extensionsUsed", []) if name != "KHR_mesh_quantization"]
    attributes = {
        name: None
        for primitive in primitives
        for name, index in primitive.get("attributes", {}).items()
        if not _is_kept(name, tree["accessors"][index])
    }
    return (
        *(kind for kind, is_present in kinds.items() if is_present),
        *(f"the attribute {name}" for name in attributes),
        *(f"the extension {name}" for name in extensions),
    )


def _has_parameters(material: Json) -> bool:
    values = material | material.get("pbrMetallicRoughness", {})
    keys = values.keys() - {"name", "pbrMetallicRoughness"}
    return any(values[key] not in (_DEFAULT_MATERIAL.get(key), {}) for key in keys)


def _has_hierarchy(nodes: list[Json]) -> bool:
    """Whether the nodes are nested more deeply than one root without a mesh above all the parts."""
    parents = [node for node in nodes if node.get("children")]
    return len(parents) > 1 or any("mesh" in node for node in parents)


def _has_extras(tree: Json) -> bool:
    owners = [tree, tree.get("asset", {}), *tree.get("nodes", [])]
    # trimesh writes extras of its own on every mesh and scene.
    if "trimesh" not in str(tree.get("asset", {}).get("generator")):
        owners += [*tree.get("meshes", []), *tree.get("scenes", [])]
    return any(owner.get("extras") for owner in owners)


def _is_kept(attribute: str, accessor: Json) -> bool:
    if attribute.startswith(("POSITION", "JOINTS_", "WEIGHTS_")):  # A skin is listed as a whole.
        return True
    fits = accessor["type"] in VECTOR_SHAPES and accessor["componentType"] != UINT
    return fits and data_name(attribute) is not None
