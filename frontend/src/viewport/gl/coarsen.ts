/** Smaller versions of meshes and clouds. They only name existing vertices, so they outlive a change of positions. */

import { Box3, MathUtils, Triangle, Vector3 } from "three";

/** Along each axis. Three such coordinates fit in a small integer, which a Map looks up fastest. */
const MAX_CELLS = 1023;
const AREA_SAMPLES = 2000;

export interface CoarseMesh {
  faces: Uint32Array;
  /** The face that each was made from. */
  sourceFaces: Uint32Array;
}

/** Very roughly `count` faces, by vertex clustering (Rossignac and Borrel, 1993). */
export function coarseMesh(positions: Float32Array, faces: Uint32Array, count: number): CoarseMesh {
  const box = new Box3().setFromArray(positions);
  const smallestCell = Math.max(...box.getSize(new Vector3()).toArray()) / MAX_CELLS || 1;
  // A surface crosses about 1.4 cells for each cell's worth of its area, and has two faces for each vertex.
  let cellSize = Math.sqrt((2.8 * estimatedArea(positions, faces)) / count);
  for (let attempt = 0; ; attempt++) {
    const coarse = collapse(faces, representatives(positions, box.min, Math.max(cellSize, smallestCell)));
    const excess = coarse.sourceFaces.length / count;
    if (attempt === 2 || (excess > 0.6 && excess < 1.4)) return coarse;
    // Noise inflates the area, and large faces are not split.
    cellSize *= Math.sqrt(Math.max(excess, 0.05));
  }
}

/** One row at random from each of `count` equal runs of `total` rows. It is the same at every call. */
export function randomRows(total: number, count: number): Uint32Array {
  MathUtils.seededRandom(1);
  return new Uint32Array(count).map((_, run) =>
    Math.floor(((run + MathUtils.seededRandom()) * total) / count),
  );
}

function estimatedArea(positions: Float32Array, faces: Uint32Array): number {
  const triangle = new Triangle();
  let sum = 0;
  for (const face of randomRows(faces.length / 3, AREA_SAMPLES)) {
    triangle.a.fromArray(positions, 3 * faces[3 * face]);
    triangle.b.fromArray(positions, 3 * faces[3 * face + 1]);
    triangle.c.fromArray(positions, 3 * faces[3 * face + 2]);
    sum += triangle.getArea();
  }
  return (sum / AREA_SAMPLES) * (faces.length / 3);
}

/** For each vertex, the one nearest the center of its cell in a grid. */
function representatives(positions: Float32Array, origin: Vector3, cellSize: number): Uint32Array {
  const clusterOf = new Uint32Array(positions.length / 3);
  const clusters = new Map<number, number>();
  const best: number[] = [];
  const bestOffset: number[] = [];
  for (let vertex = 0; vertex < clusterOf.length; vertex++) {
    const x = (positions[3 * vertex] - origin.x) / cellSize;
    const y = (positions[3 * vertex + 1] - origin.y) / cellSize;
    const z = (positions[3 * vertex + 2] - origin.z) / cellSize;
    const cell = x | (y << 10) | (z << 20);
    let cluster = clusters.get(cell);
    if (cluster === undefined) {
      cluster = clusters.size;
      clusters.set(cell, cluster);
      bestOffset.push(Infinity);
    }
    const offset = (x - (x | 0) - 0.5) ** 2 + (y - (y | 0) - 0.5) ** 2 + (z - (z | 0) - 0.5) ** 2;
    if (offset < bestOffset[cluster]) {
      bestOffset[cluster] = offset;
      best[cluster] = vertex;
    }
    clusterOf[vertex] = cluster;
  }
  return clusterOf.map((cluster) => best[cluster]);
}

/** The faces that still have three corners once each vertex is replaced. */
function collapse(faces: Uint32Array, replacements: Uint32Array): CoarseMesh {
  const kept: number[] = [];
  const sourceFaces: number[] = [];
  for (let corner = 0; corner < faces.length; corner += 3) {
    const a = replacements[faces[corner]];
    const b = replacements[faces[corner + 1]];
    const c = replacements[faces[corner + 2]];
    if (a === b || b === c || c === a) continue;
    kept.push(a, b, c);
    sourceFaces.push(corner / 3);
  }
  return { faces: new Uint32Array(kept), sourceFaces: new Uint32Array(sourceFaces) };
}
