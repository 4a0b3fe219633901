/**
 * What the kernel and the page tell each other. `workbench/view/render/buffers.py` writes these shapes, from
 * the classes of the same names in `workbench/view/scene/layers.py`.
 *
 * Positions in layers are float32, and `SceneSpec.center` and `radius` give the frame in the same coordinates.
 * Cameras, the clipping plane and the focus are in radii from that center, so they outlive a change of frame.
 */

export type Vector = [number, number, number];
export type Up = "z" | "y";
export type ElementKind = "vertex" | "face" | "edge" | "sample";
export type MarkerSymbol =
  "circle" | "square" | "diamond" | "cross" | "circle-open" | "square-open" | "diamond-open";

export interface ArrayTypes {
  float32: Float32Array;
  float64: Float64Array;
  uint32: Uint32Array;
  uint16: Uint16Array;
  uint8: Uint8Array;
}

/** Names a flat array, which travels apart from the scene. References with one `id` have the same contents. */
export interface ArrayRef<T extends keyof ArrayTypes = keyof ArrayTypes> {
  id: number;
  dtype: T;
}

/** Gives the array that a reference names. The caller does not write to it. */
export type ArraySource = <T extends keyof ArrayTypes>(ref: ArrayRef<T>) => ArrayTypes[T];

/** A level is a place on a ramp, from 0 to TOP_LEVEL, or one of two codes for values that are off the ramp. */
export const TOP_LEVEL = 65533;
export const ZERO_LEVEL = 65534;
export const NONFINITE_LEVEL = 65535;

/**
 * A color for each element. A face has the `nonfinite` color if any corner has NONFINITE_LEVEL, and the `zero`
 * color if all have ZERO_LEVEL. The stops of a `ramp` are evenly spaced. Every color is "#rrggbb".
 */
export type ColorsSpec =
  | { levels: ArrayRef<"uint16">; ramp: string[]; zero: string; nonfinite: string }
  | { rgb: ArrayRef<"uint8"> };

interface LayerBase {
  /** Unique among the layers of its structure. */
  name: string;
  structure: string;
  color: string;
  positions: ArrayRef<"float32">;
  /** A small stand-in, sent while a slider moves. The whole layer follows. */
  isDraft?: boolean;
}

export interface SurfaceSpec extends LayerBase {
  kind: "surface";
  faces: ArrayRef<"uint32">;
  /** The user's index of each position and of each face; null where that is the row itself. */
  ids: ArrayRef<"uint32"> | null;
  faceIds: ArrayRef<"uint32"> | null;
  colors: ColorsSpec | null;
  /** What has the `colors`, and what a click selects. A shift-click always selects the face. */
  element: "vertex" | "face";
  /** A patch, drawn over the surface that it coincides with. */
  raised: boolean;
  /** Below 1, the surface also shows faintly through whatever hides it. */
  opacity: number;
  /** Its edges are drawn over it. */
  wireframe: boolean;
  /** Normals are interpolated, rather than those of the faces. */
  smooth: boolean;
  /** Unit normals to shade the faces by, in place of their own. */
  faceNormals: ArrayRef<"float32"> | null;
}

export interface PointsSpec extends LayerBase {
  kind: "points";
  /** The user's index of each point, or two for an edge; null where that is the row itself. */
  ids: ArrayRef<"uint32"> | null;
  colors: ColorsSpec | null;
  element: ElementKind;
  symbol: MarkerSymbol;
  /** The diameter in CSS pixels. For a cloud, it is the diameter as seen from the overview. */
  size: number;
  outline: string | null;
  /** Marks, drawn unlit over the surface that they lie on. Otherwise a cloud, which is shaded by depth. */
  raised: boolean;
  /** They also show faintly through whatever hides them, and can be clicked there. */
  xray: boolean;
  opacity: number;
}

/** Its positions are the two ends of each segment in turn. */
export interface LinesSpec extends LayerBase {
  kind: "lines";
  /** In CSS pixels. */
  width: number;
  xray: boolean;
}

export type LayerSpec = SurfaceSpec | PointsSpec | LinesSpec;

/**
 * It looks at `center` from `distance` along the unit vector `eye`. Its vertical field of view is 45 degrees in a
 * viewport whose width over height is at least FITTED_ASPECT. A narrower viewport keeps that horizontal field.
 */
export interface CameraSpec {
  eye: Vector;
  distance: number;
  center: Vector;
}

export const FITTED_ASPECT = 1.25;

export interface SceneSpec {
  /** In drawing order. */
  layers: LayerSpec[];
  /** The viewports, which share one camera. An overlay is one cell with no title. Titles are plain text. */
  cells: { title: string; structures: string[] }[];
  center: Vector;
  radius: number;
  /** The radius in the user's units, for the scale bar. */
  trueRadius: number;
  /** Whether the axes and the scale bar are drawn. */
  axes: boolean;
  up: Up;
  /** Where a new view starts. An open view keeps its own camera, and flies to this one when `flight` changes. */
  camera: CameraSpec;
  flight: number;
  /** Where "Reset view" goes, for either upright axis. */
  overviews: Record<Up, CameraSpec>;
  /** It hides each point p with dot(normal, p) > offset. */
  clip: { normal: Vector; offset: number } | null;
  /** Whatever hides this point from the camera is cut away. */
  focus: Vector | null;
  /** The kernel wants to hear when a scene with a new receipt has been drawn whole. */
  receipt?: number;
}

/** An element in the user's numbering. An edge is a pair of vertices. */
export interface Pick {
  structure: string;
  element: ElementKind;
  index: number | [number, number];
}

/** A message to the kernel. Buttons in HTML from the kernel carry others, in their `data-action`. */
export type Action =
  | ["select", string, ElementKind, number | [number, number]]
  /** The user has moved the camera, since the flight of this number. */
  | ["camera", number, CameraSpec]
  | ["up", Up]
  /** The scene with this receipt is on screen. */
  | ["drawn", number]
  /** "Reset view" was pressed. */
  | ["reset"];
