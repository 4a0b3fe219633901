"""Small files, written without the code under test."""

import io
import json
import struct
import zipfile

import numpy as np
import torch

VERTS = [[0.5, 0.25, 0], [1.5, 0.25, 0], [1.5, 1.25, 0], [0.5, 1.25, 0], [1, 0.75, 1.5]]
FACES = [[0, 1, 4], [1, 2, 4], [2, 3, 4], [3, 0, 4], [0, 2, 1], [0, 3, 2]]
CORNERS = np.array(VERTS)[FACES]


def rows(table, pattern="{} {} {}"):
    return "".join(pattern.format(*row) + "\n" for row in table)


OBJ = rows(VERTS, "v {} {} {}") + rows(np.add(FACES, 1), "f {} {} {}")
OFF = "OFF\n5 6 0\n" + rows(VERTS) + rows(FACES, "3 {} {} {}")
FACETS = "".join(
    f"facet normal 0 0 0\n outer loop\n{rows(facet, '  vertex {} {} {}')} endloop\nendfacet\n"
    for facet in CORNERS
)
ASCII_STL = f"solid pyramid\n{FACETS}endsolid pyramid\n"


def binary_stl(header=b"", count=6):
    facets = [struct.pack("<12fH", 0, 0, 0, *facet.ravel(), 0) for facet in CORNERS]
    return header.ljust(80, b"\0") + struct.pack("<I", count) + b"".join(facets)


def binary_off():
    faces = [struct.pack(">5i", 3, *face, 0) for face in FACES[:-1]] + [
        struct.pack(">5i3f", 3, *FACES[-1], 3, 1, 0, 0)
    ]
    return b"OFF BINARY\n" + struct.pack(">3i15f", 5, 6, 0, *np.ravel(VERTS)) + b"".join(faces)


def lzf(data):
    """The longest repeat at each place, by brute force."""
    packed, at = b"", 0
    while at < len(data):
        length = 2
        while (
            length < min(264, len(data) - at) and data.rfind(data[at : at + length + 1], 0, at + length) >= 0
        ):
            length += 1
        if length == 2:
            packed, at = packed + bytes([0, data[at]]), at + 1
            continue
        high, low = divmod(at - data.rfind(data[at : at + length], 0, at + length - 1) - 1, 256)
        packed += bytes([(length - 2) << 5 | high, low] if length < 9 else [7 << 5 | high, length - 9, low])
        at += length
    return packed


def pcd(encoding, **fields):
    """A PCD file from an array for each field."""
    arrays = [values.reshape(len(values), -1) for values in fields.values()]
    count = len(arrays[0])
    header = {
        "VERSION": [0.7],
        "FIELDS": fields,
        "SIZE": [values.itemsize for values in arrays],
        "TYPE": [values.dtype.kind.upper() for values in arrays],
        "COUNT": [values.shape[1] for values in arrays],
        "WIDTH": [count],
        "HEIGHT": [1],
        "POINTS": [count],
        "DATA": [encoding],
    }
    text = "# .PCD v0.7\n" + "".join(f"{key} {' '.join(map(str, words))}\n" for key, words in header.items())
    if encoding == "ascii":
        lines = [" ".join(str(value) for values in arrays for value in values[i]) for i in range(count)]
        return (text + "\n".join(lines) + "\n").encode()
    if encoding == "binary":
        return text.encode() + b"".join(values[i].tobytes() for i in range(count) for values in arrays)
    data = b"".join(values.tobytes() for values in arrays)
    packed = lzf(data)
    return text.encode() + struct.pack("<II", len(packed), len(data)) + packed


def gltf(*primitives, **fields):
    """A glTF tree and its buffer: a mesh for each {attribute or "indices": array, "mode": n}."""
    codes = {"int8": 5120, "uint8": 5121, "int16": 5122, "uint16": 5123, "uint32": 5125, "float32": 5126}
    buffer, views, accessors, meshes = b"", [], [], []
    for given in primitives:
        primitive = {"mode": given.get("mode", 4), "attributes": {}}
        for name, array in given.items():
            if name != "mode":
                (primitive if name == "indices" else primitive["attributes"])[name] = len(views)
                kind = "SCALAR" if array.ndim == 1 else f"VEC{array.shape[1]}"
                accessor = {"componentType": codes[array.dtype.name], "count": len(array), "type": kind}
                accessors.append(accessor | {"bufferView": len(views)})
                views.append({"buffer": 0, "byteOffset": len(buffer), "byteLength": array.nbytes})
                buffer += array.tobytes() + bytes(-array.nbytes % 4)
        meshes.append({"primitives": [primitive]})
    tree = {"asset": {"version": "2.0"}, "buffers": [{"byteLength": len(buffer)}], "bufferViews": views}
    tree |= {"accessors": accessors, "meshes": meshes, "nodes": [{"mesh": i} for i in range(len(meshes))]}
    return tree | {"scenes": [{"nodes": list(range(len(meshes)))}]} | fields, buffer


def glb(tree, buffer):
    text = json.dumps(tree).encode()
    text += b" " * (-len(text) % 4)
    header = struct.pack("<4sIII4s", b"glTF", 2, 28 + len(text) + len(buffer), len(text), b"JSON")
    return header + text + struct.pack("<I4s", len(buffer), b"BIN") + buffer


PYRAMID = {"POSITION": np.float32(VERTS), "indices": np.uint16(FACES).ravel()}


def zipped(members, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, method)
    return file.getvalue()


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def npz(**arrays):
    return zipped({f"{name}.npy": npy(array) for name, array in arrays.items()})


def pt(thing, **options):
    file = io.BytesIO()
    torch.save(thing, file, **options)
    return file.getvalue()
