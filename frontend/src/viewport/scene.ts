/** A scene with its arrays in place of the references to them. */

import type {
  ArrayRef,
  ArraySource,
  ArrayTypes,
  ColorsSpec,
  LinesSpec,
  PointsSpec,
  SceneSpec,
  SurfaceSpec,
} from "../protocol";

type Resolved<T> =
  T extends ArrayRef<infer Type>
    ? ArrayTypes[Type]
    : T extends object
      ? { [Key in keyof T]: Resolved<T[Key]> }
      : T;

export type Colors = Resolved<ColorsSpec>;
export type Surface = Resolved<SurfaceSpec>;
export type Points = Resolved<PointsSpec>;
export type Lines = Resolved<LinesSpec>;
export type Layer = Surface | Points | Lines;
export type Scene = Omit<SceneSpec, "layers"> & { layers: Layer[] };

/** Resolves one scene after another. An id gives the same object each time, so `===` tells what has changed. */
export class SceneResolver {
  #arrays = new Map<number, unknown>();

  resolve(spec: SceneSpec, source: ArraySource): Scene {
    const arrays = new Map<number, unknown>();
    const visit = (value: unknown): unknown => {
      if (typeof value !== "object" || value === null || Array.isArray(value)) return value;
      if (!isReference(value))
        return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, visit(item)]));
      const array = arrays.get(value.id) ?? this.#arrays.get(value.id) ?? source(value);
      arrays.set(value.id, array);
      return array;
    };
    const layers = spec.layers.map(visit) as Layer[];
    this.#arrays = arrays;
    return { ...spec, layers };
  }
}

function isReference(value: object): value is ArrayRef {
  return "dtype" in value;
}

/** How many triangles, points or segments a layer has. */
export function countOf(layer: Layer): number {
  if (layer.kind === "surface") return layer.faces.length / 3;
  return layer.positions.length / (layer.kind === "lines" ? 6 : 3);
}

export function hasDraft({ layers }: Scene): boolean {
  return layers.some((layer) => layer.isDraft);
}

/** Solid layers hide what is behind them, translucent ones tint it, and annotations are drawn over both. */
export type Role = "solid" | "translucent" | "annotation";

export function roleOf(layer: Layer): Role {
  if (layer.kind === "lines" || (layer.kind === "points" && layer.raised)) return "annotation";
  return layer.opacity < 1 ? "translucent" : "solid";
}

/** How much nearer than it is each kind of raised layer counts, as a share of its depth. So it holds at any zoom. */
export const LIFT = { patch: 0.001, line: 0.003, mark: 0.01 };
