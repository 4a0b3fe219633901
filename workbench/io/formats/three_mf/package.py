"""Parses the XML in a 3MF archive into objects, property groups and the list of items to build."""

from array import array
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple
from xml.parsers import expat

import numpy as np

from workbench.errors import FileFormatError
from workbench.io.source import Archive, reraise_as_format_error
from workbench.io.xml_input import safe_xml

ResourceKey = tuple[str, str]  # The file in the archive that defines a resource, and its id there
Attributes = dict[str, str]

_DEFAULT_ROOT = "3d/3dmodel.model"
# The extensions that are read, or that leave the shape as it is
_KNOWN_NAMESPACES = ("/core/2015/02", "/production/2015/06", "/material/2015/02", "/trianglesets/2021/07")
_GROUP_ENTRIES = {"basematerials": "base", "colorgroup": "color", "texture2dgroup": "tex2coord"}


class Instance(NamedTuple):
    """A build item or a component: a reference to an object, with a transform (4, 4)."""

    key: ResourceKey
    matrix: np.ndarray


class PropertyGroup(NamedTuple):
    """Materials, colors or UVs. `element` is the tag of the entries: "base", "color" or "tex2coord"."""

    element: str
    entries: list[Attributes]


@dataclass
class ModelObject:
    """A mesh, or an assembly of components.

    Attributes:
        default_property: The group, and the index in it, for triangles that name no property.
        properties: For each group, flat rows of a triangle's index and its three corners' entries.
    """

    name: str
    kind: str
    default_property: tuple[ResourceKey, int]
    coordinates: "array[float]" = field(default_factory=lambda: array("d"))
    corners: "array[int]" = field(default_factory=lambda: array("q"))
    components: list[Instance] = field(default_factory=list)
    properties: "dict[ResourceKey, array[int]]" = field(default_factory=dict)
    metadata: dict[str, str] = field(default_factory=dict)


class Package:
    """The resources of an archive. Files other than the root are parsed when something refers to them."""

    def __init__(self, archive: Archive, encoding: str) -> None:
        self._archive, self._encoding = archive, encoding
        self._unparsed = {_normalize_path(name): name for name in archive.names}
        self._object: ModelObject | None = None
        self._group: PropertyGroup | None = None
        self._namespaces: dict[str | None, str] = {}
        self.root = _DEFAULT_ROOT
        self.objects: dict[ResourceKey, ModelObject] = {}
        self.groups: dict[ResourceKey, PropertyGroup] = {}
        self.build_items: list[Instance] = []
        self.parse_once("_rels/.rels", self._start_relationship)
        if self.root not in self._unparsed:
            raise FileFormatError(f"the archive has no {self.root!r}, so it is not a 3MF file")
        self.parse_once(self.root, partial(self._start_model_element, self.root))

    def find_object(self, key: ResourceKey) -> ModelObject:
        """The object with this key, after parsing the file that defines it."""
        path, object_id = key
        self.parse_once(path, partial(self._start_model_element, path))
        if key not in self.objects:
            raise FileFormatError(f"it uses object {object_id!r}, which {path!r} does not define")
        if not (self.objects[key].coordinates or self.objects[key].components):
            raise FileFormatError(f"object {object_id!r} has neither vertices nor components")
        return self.objects[key]

    def parse_once(self, path: str, start: Callable[[str, Attributes], None]) -> None:
        """Call `start` with each element's tag and attributes, if the file exists and is not yet parsed."""
        if (name := self._unparsed.pop(path, None)) is None:
            return
        parser = self._parser = expat.ParserCreate(namespace_separator=" ")
        parser.StartElementHandler = start
        parser.StartNamespaceDeclHandler = self._namespaces.__setitem__
        data = safe_xml(self._archive.read(name), self._encoding)
        self._object = None
        with reraise_as_format_error(f"{name!r} in the archive is damaged or truncated"):
            try:
                parser.Parse(data, True)
            except FileFormatError:
                raise
            except (KeyError, ValueError) as error:
                cause = f"the attribute {error} is missing" if isinstance(error, KeyError) else error
                raise FileFormatError(f"in {name!r}, line {parser.CurrentLineNumber}: {cause}") from None

    def _start_relationship(self, tag: str, attributes: Attributes) -> None:
        if tag.endswith("Relationship") and attributes.get("Type", "").endswith("/3dmodel"):
            self.root = _normalize_path(attributes["Target"])

    def _start_model_element(self, path: str, tag: str, attributes: Attributes) -> None:
        namespace, _, element = tag.rpartition(" ")
        current = self._object
        if element == "vertex" and current and "/slice/" not in namespace:
            current.coordinates.extend([float(attributes[axis]) for axis in "xyz"])
        elif element == "triangle" and current:
            if "p1" in attributes:
                _add_properties(current, path, attributes)
            current.corners.extend([int(attributes[corner]) for corner in ("v1", "v2", "v3")])
        elif element == "mesh" and current and current.coordinates:
            raise ValueError("this object has a second mesh")
        elif element == "component" and current:
            current.components.append(_parse_instance(path, attributes))
        elif element == "metadata" and current:
            self._collect_text(current.metadata, attributes.get("name", ""))
        elif element in ("beamlattice", "booleanshape", "displacementmesh"):
            raise _extension_error(namespace)
        else:
            self._start_resource(path, element, attributes)

    def _start_resource(self, path: str, element: str, attributes: Attributes) -> None:
        if element == "object":
            if (key := (path, attributes["id"])) in self.objects:
                raise ValueError(f"object {key[1]!r} is defined twice")
            default_property = (path, attributes.get("pid", "")), int(attributes.get("pindex") or 0)
            name, kind = attributes.get("name", ""), attributes.get("type", "model")
            self._object = self.objects[key] = ModelObject(name, kind, default_property)
        elif element in _GROUP_ENTRIES:
            self._group = self.groups[path, attributes["id"]] = PropertyGroup(_GROUP_ENTRIES[element], [])
        elif self._group and element == self._group.element:
            self._group.entries.append(attributes)
        elif element == "item":
            self._object = None  # An item has metadata of its own.
            if path == self.root:
                self.build_items.append(_parse_instance(path, attributes))
        elif element == "model":
            for prefix in attributes.get("requiredextensions", "").split():
                if not (namespace := self._namespaces.get(prefix, prefix)).endswith(_KNOWN_NAMESPACES):
                    raise _extension_error(namespace)

    def _collect_text(self, texts: dict[str, str], name: str) -> None:
        """Store the text of the element that just started. A permanent text handler would be slow."""
        pieces: list[str] = []

        def end(_: str) -> None:
            texts[name] = "".join(pieces).strip()
            self._parser.CharacterDataHandler = self._parser.EndElementHandler = None

        self._parser.CharacterDataHandler, self._parser.EndElementHandler = pieces.append, end


def _add_properties(current: ModelObject, path: str, attributes: Attributes) -> None:
    group = (path, attributes["pid"]) if "pid" in attributes else current.default_property[0]
    indices = [int(attributes.get(corner, attributes["p1"])) for corner in ("p1", "p2", "p3")]
    current.properties.setdefault(group, array("q")).extend([len(current.corners) // 3, *indices])


def _parse_instance(path: str, attributes: Attributes) -> Instance:
    path = next((value for name, value in attributes.items() if name.endswith(" path")), path)
    matrix = np.eye(4)
    if numbers := attributes.get("transform", "").split():
        if len(numbers) != 12:
            raise ValueError(f"a transform needs 12 numbers, and this one has {len(numbers)}")
        matrix[:3] = np.reshape([*map(float, numbers)], (4, 3)).T
    return Instance((_normalize_path(path), attributes["objectid"]), matrix)


def _normalize_path(path: str) -> str:
    return path.strip("/").lower()


def _extension_error(namespace: str) -> FileFormatError:
    cause = f"it needs the extension {namespace[:200]!r}, which is not read"
    return FileFormatError(f"{cause}; export it as a plain mesh")
