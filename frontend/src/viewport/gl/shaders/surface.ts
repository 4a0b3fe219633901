/**
 * Triangles. WebGL tells a fragment neither its face nor where in the face it lies. Where those are needed
 * (BY_CORNER), the faces are drawn without an index, and each corner looks its vertex up in textures.
 */

import { TEXTURE_WIDTH } from "../arrays";
import { common, paint, paintAttribute, translucency } from "./common";

const vertexShader = /* glsl */ `
${common}
${paint}
out vec3 vPoint;
out vec3 vPaint;
#ifdef SMOOTH
  out vec3 vNormal;
#endif
#ifdef WIREFRAME
  out vec3 vBarycentric;
#endif

#ifdef BY_CORNER
  in uint vertex;
  in float sourceFace;
  uniform sampler2D pointTable;
  uniform sampler2D normalTable;
  uniform usampler2D paintTable;

  ivec2 texel(int index) { return ivec2(index % ${TEXTURE_WIDTH}, index / ${TEXTURE_WIDTH}); }
  #define ITEM(table, index) float(texelFetch(table, texel(index), 0).r)
  #define ROW(table, row) vec3(ITEM(table, 3 * row), ITEM(table, 3 * row + 1), ITEM(table, 3 * row + 2))

  vec3 vertexPoint() { return ROW(pointTable, int(vertex)); }
  #ifdef FACE_NORMALS
    vec3 vertexNormal() { return ROW(normalTable, (gl_VertexID / 3)); }
  #else
    vec3 vertexNormal() { return ROW(normalTable, int(vertex)); }
  #endif
  vec3 vertexPaint() {
  #if defined(FACE_COLORS) && defined(SOURCE_FACES)
    int row = int(sourceFace);
  #elif defined(FACE_COLORS)
    int row = gl_VertexID / 3;
  #else
    int row = int(vertex);
  #endif
  #if defined(LEVELS)
    return paintOfLevel(ITEM(paintTable, row));
  #elif defined(RGB)
    return ROW(paintTable, row) / 255.0;
  #else
    return vec3(0.0);
  #endif
  }
#else
  in vec3 point;
  vec3 vertexPoint() { return point; }
  #ifdef SMOOTH
    in vec3 pointNormal;
    vec3 vertexNormal() { return pointNormal; }
  #endif
  ${paintAttribute}
#endif

void main() {
  vPoint = toView(vertexPoint());
  vPaint = vertexPaint();
#ifdef SMOOTH
  vNormal = normalize(mat3(pivotToView) * vertexNormal());
#endif
#ifdef WIREFRAME
  vBarycentric = vec3(equal(ivec3(gl_VertexID % 3), ivec3(0, 1, 2)));
#endif
#ifdef TRANSLUCENT
  gl_Position = projection * vec4(vPoint, 1.0);
#else
  gl_Position = projection * vec4(vPoint * (1.0 - lift), 1.0);
#endif
}
`;

const fragmentShader = /* glsl */ `
${common}
${paint}
${translucency}
in vec3 vPoint;
in vec3 vPaint;
#ifdef SMOOTH
  in vec3 vNormal;
#endif
#ifdef WIREFRAME
  in vec3 vBarycentric;
  uniform bool isCoarse;
#endif
out vec4 fragment;

// The lights move with the camera. The key light is well off its axis, where a small tilt changes the shade most.
const vec3 KEY = normalize(vec3(-0.5, 0.6, 0.62));
const vec3 FILL = normalize(vec3(0.8, -0.25, 0.3));
const vec3 HALFWAY = normalize(KEY + vec3(0.0, 0.0, 1.0));
const vec3 INK = vec3(0.1, 0.13, 0.19);
const vec3 INSIDE = vec3(0.62, 0.42, 0.34);

vec3 lit(vec3 color, vec3 normal, float facing) {
  float key = max(dot(normal, KEY), 0.0);
  float fill = max(dot(normal, FILL), 0.0);
  vec3 light = vec3(0.31, 0.32, 0.35) + vec3(0.52, 0.51, 0.48) * key + 0.12 * fill + 0.27 * facing;
  // Close to the 40th power of the cosine, which is slow in software.
  float gloss = max(10.0 * dot(normal, HALFWAY) - 9.0, 0.0);
  return color * light + 0.09 * gloss * gloss * gloss;
}

// The unit normal on the side of the camera.
vec3 surfaceNormal() {
  vec3 perPixel = vPoint / (cameraDistance * pixelSize);
  vec3 normal = cross(dFdx(perPixel), dFdy(perPixel));
#ifdef SMOOTH
  // Faces of opposite orientation can cancel, which leaves no normal to interpolate.
  if (dot(vNormal, vNormal) > 0.01) normal = dot(vNormal, normal) < 0.0 ? -vNormal : vNormal;
#endif
  return dot(normal, normal) > 0.0 ? normalize(normal) : vec3(0.0, 0.0, 1.0);
}

// How much of an edge covers this fragment. Edges fade as faces shrink, or a dense mesh would be all edges.
float edgeCover() {
#ifdef WIREFRAME
  vec3 across = dFdx(vBarycentric);
  vec3 up = dFdy(vBarycentric);
  vec3 heights = inversesqrt(across * across + up * up + 1e-12);
  vec3 gaps = vBarycentric * heights;
  float cover = clamp(0.45 * pixelRatio + 0.5 - min(gaps.x, min(gaps.y, gaps.z)), 0.0, 1.0);
  float size = min(heights.x, min(heights.y, heights.z)) / pixelRatio;
  return isCoarse ? 0.1 : cover * mix(0.16, 0.7, smoothstep(1.0, 9.0, size));
#else
  return 0.0;
#endif
}

// How many CSS pixels away on this surface a height rises through zero. It is negative beyond that.
float pixelsBelow(float height) {
  float slope = length(vec2(dFdx(height), dFdy(height))) * pixelRatio;
  return (1e-9 - height) / max(slope, 1e-12);
}

vec4 glass(vec3 color, float facing, float edge) {
  float depth = -vPoint.z;
  float behind = depthBehind(depth);
  float hidden = hiddenShare(behind, depth);
  float fade = mix(1.0, xrayFade(behind), hidden);
  // It clears as a solid closes on it, which shows where the two agree and leaves the solid's colors true.
  float apart = smoothstep(0.0, 0.04, abs(behind));
  float body = mix(0.22, mix(0.62, 0.42, hidden), apart);
  // The silhouette is densest. That is what shows the shape, above all where it is hidden.
  float slant = 1.0 - min(facing, 1.0);
  float rim = mix(1.2, 2.0, apart) * slant * slant * slant;
  float side = gl_FrontFacing ? 1.0 : mix(0.4, 0.2, hidden);
  // As the opacity nears 1, so must the result.
  float density = (body + rim) * side * fade * (1.0 + 2.0 * opacity * opacity);
  float alpha = 1.0 - pow(1.0 - min(opacity, mix(0.99, 0.4, hidden)), density);
  return absorbed(color, max(alpha, edge * fade * mix(1.0, 0.4, hidden)));
}

void main() {
  vec3 normal = surfaceNormal();
  float edge = edgeCover();
  float facing = abs(dot(normal, normalize(vPoint)));
  vec3 color = colorOf(vPaint);

#ifdef CUT
  // Where two parts touch, the outside of one coincides with the inside of the other. The outside wins.
  float setback = 0.5 * fwidth(gl_FragCoord.z) + 2e-4 * (1.0 - gl_FragCoord.z);
  gl_FragDepth = gl_FragCoord.z + (gl_FrontFacing ? 0.0 : setback);
  float fromCutaway = pixelsFromCutaway(vPoint);
  float fromPlane = pixelsBelow(dot(clipPlane, vec4(vPoint, 1.0)));
  float fromFloor = pixelsBelow(vPoint.z + cutaway.w);
  if (isClipped(vPoint) || isCutAway(vPoint)) discard;
  bool isOpened = clipPlane.xyz != vec3(0.0) || fromCutaway < 0.0;
  if (isOpened && !gl_FrontFacing && lift == 0.0) color = mix(color, INSIDE, 0.5) * 0.85;
  // A line along every cut shows the section.
  if (fromPlane < 1.2 || (fromCutaway < 1.5 && fromFloor < 1.2)) edge = 0.7;
#endif

  // Dark ink would be lost on a dark surface.
  vec3 ink = dot(color, vec3(0.3, 0.59, 0.11)) < 0.22 ? vec3(0.7) : INK;
#ifdef TRANSLUCENT
  fragment = glass(mix(lit(color, normal, 0.4 + 0.6 * facing), ink, 0.6 * edge), facing, edge);
#else
  fragment = vec4(mix(lit(color, normal, facing), ink, edge), 1.0);
#endif
}
`;

export const surfaceProgram = { vertexShader, fragmentShader };
