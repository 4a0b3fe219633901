/** Unit vertex normals, weighted by area. Several times faster than three's, which goes through objects. */
export function vertexNormals(positions: Float32Array, faces: Uint32Array): Float32Array {
  const normals = new Float32Array(positions.length);
  for (let corner = 0; corner < faces.length; corner += 3) {
    const a = 3 * faces[corner];
    const b = 3 * faces[corner + 1];
    const c = 3 * faces[corner + 2];
    for (let axis = 0; axis < 3; axis++) {
      const u = (axis + 1) % 3;
      const v = (axis + 2) % 3;
      const cross =
        (positions[b + u] - positions[a + u]) * (positions[c + v] - positions[a + v]) -
        (positions[b + v] - positions[a + v]) * (positions[c + u] - positions[a + u]);
      normals[a + axis] += cross;
      normals[b + axis] += cross;
      normals[c + axis] += cross;
    }
  }
  for (let start = 0; start < normals.length; start += 3) {
    const length = Math.sqrt(normals[start] ** 2 + normals[start + 1] ** 2 + normals[start + 2] ** 2) || 1;
    for (let axis = 0; axis < 3; axis++) normals[start + axis] /= length;
  }
  return normals;
}
