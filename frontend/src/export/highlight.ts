/** The mark on a clicked element, which on a live page comes from the kernel. */

import type { ArrayRef, ArraySource, LayerSpec, Pick, PointsSpec, SurfaceSpec } from "../protocol";
import type { HighlightStyle } from "./archive";

/** How the names of the layers that mark a selection begin, the kernel's included. */
const NAME = "Selected";

export interface Highlight {
  layers: LayerSpec[];
  /** The layers' arrays, by id. */
  arrays: Map<number, ArrayBufferView>;
}

/** The kernel's ids count up from 0. */
let nextArrayId = -1;

export function isHighlight(layer: LayerSpec): boolean {
  return layer.name.startsWith(NAME);
}

/** A dot on the element, and a face's outline. Nothing if none of the layers draws the element. */
export function highlight(
  pick: Pick,
  layers: LayerSpec[],
  source: ArraySource,
  style: HighlightStyle,
): Highlight {
  const arrays = new Map<number, ArrayBufferView>();
  const corners = cornersOf(pick, layers, source);
  if (!corners) return { layers: [], arrays };
  const reference = <T extends "float32" | "uint32">(dtype: T, array: ArrayBufferView): ArrayRef<T> => {
    const id = nextArrayId--;
    arrays.set(id, array);
    return { id, dtype };
  };

  const { structure, element } = pick;
  const center = [0, 1, 2].map(
    (axis) => corners.reduce((sum, p) => sum + (p[axis] ?? 0), 0) / corners.length,
  );
  const dot: LayerSpec = {
    kind: "points",
    name: NAME,
    structure,
    element,
    positions: reference("float32", new Float32Array(center)),
    ids: reference("uint32", new Uint32Array([pick.index].flat())),
    color: style.color,
    colors: null,
    symbol: "circle",
    size: style.size,
    outline: style.outline,
    raised: true,
    xray: true,
    opacity: 1,
  };
  if (corners.length === 1) return { layers: [dot], arrays };

  const ends = [0, 1, 1, 2, 2, 0].flatMap((corner) => corners[corner] ?? []);
  const outline: LayerSpec = {
    kind: "lines",
    name: `${NAME}: outline`,
    structure,
    positions: reference("float32", new Float32Array(ends)),
    color: style.edgeColor,
    width: 3,
    xray: true,
  };
  return { layers: [outline, dot], arrays };
}

/** The three corners of a face on a surface, or else the one position at which the element is drawn. */
function cornersOf(pick: Pick, layers: LayerSpec[], source: ArraySource): number[][] | undefined {
  for (const layer of layers) {
    if (layer.structure !== pick.structure || layer.kind === "lines") continue;
    const positions = source(layer.positions);
    const rows = positionRows(pick, layer, source);
    if (rows.length > 0) return rows.map((row) => [...positions.subarray(3 * row, 3 * row + 3)]);
  }
  return undefined;
}

function positionRows(pick: Pick, layer: SurfaceSpec | PointsSpec, source: ArraySource): number[] {
  if (layer.kind === "surface" && pick.element === "face") {
    const faces = source(layer.faces);
    const row = rowOf(pick.index, layer.faceIds && source(layer.faceIds), faces.length / 3);
    return row < 0 ? [] : [...faces.subarray(3 * row, 3 * row + 3)];
  }
  if (pick.element !== (layer.kind === "surface" ? "vertex" : layer.element)) return [];
  const row = rowOf(pick.index, layer.ids && source(layer.ids), source(layer.positions).length / 3);
  return row < 0 ? [] : [row];
}

/** The row, of `count`, that has the user's index; -1 if none has. */
function rowOf(index: Pick["index"], ids: Uint32Array | null, count: number): number {
  if (!Array.isArray(index)) return ids?.indexOf(index) ?? (index < count ? index : -1);
  for (let row = 0; ids && row < count; row++) {
    if (ids[2 * row] === index[0] && ids[2 * row + 1] === index[1]) return row;
  }
  return -1;
}
