/** Normals over flat arrays. Several times faster than three's, which go through objects. */

/** Unit vertex normals, weighted by area. */
export function vertexNormals(positions: Float32Array, faces: Uint32Array): Float32Array {
  const normals = new Float32Array(positions.length);
  for (let corner = 0; corner < faces.length; corner += 3) {
    const a = 3 * faces[corner];
    const b = 3 * faces[corner + 1];
    const c = 3 * faces[corner + 2];
    for (let axis = 0; axis < 3; axis++) {
      const component = cross(positions, a, b, c, axis);
      normals[a + axis] += component;
      normals[b + axis] += component;
      normals[c + axis] += component;
    }
  }
  return normalize(normals);
}

/** The unit normals of some faces. */
export function faceNormals(positions: Float32Array, faces: Uint32Array, rows: Uint32Array): Float32Array {
  const normals = new Float32Array(3 * rows.length);
  rows.forEach((face, row) => {
    const [a, b, c] = faces.subarray(3 * face, 3 * face + 3);
    for (let axis = 0; axis < 3; axis++)
      normals[3 * row + axis] = cross(positions, 3 * a, 3 * b, 3 * c, axis);
  });
  return normalize(normals);
}

/** One component of (b - a) x (c - a), for the points that start at these offsets. */
function cross(positions: Float32Array, a: number, b: number, c: number, axis: number): number {
  const u = (axis + 1) % 3;
  const v = (axis + 2) % 3;
  return (
    (positions[b + u] - positions[a + u]) * (positions[c + v] - positions[a + v]) -
    (positions[b + v] - positions[a + v]) * (positions[c + u] - positions[a + u])
  );
}

function normalize(normals: Float32Array): Float32Array {
  for (let start = 0; start < normals.length; start += 3) {
    const length = Math.sqrt(normals[start] ** 2 + normals[start + 1] ** 2 + normals[start + 2] ** 2) || 1;
    for (let axis = 0; axis < 3; axis++) normals[start + axis] /= length;
  }
  return normals;
}
