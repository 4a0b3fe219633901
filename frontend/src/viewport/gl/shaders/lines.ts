/** Segments with a width in pixels. Each is two triangles, whose six corners all know both of its ends. */

import { common } from "./common";

const vertexShader = /* glsl */ `
${common}
uniform float diameter;
in vec3 start;
in vec3 end;
out vec3 vPoint;
out float vAcross;

// Which end each corner is at, and on which side.
const vec2 CORNERS[6] = vec2[](vec2(0, -1), vec2(1, -1), vec2(1, 1), vec2(0, -1), vec2(1, 1), vec2(0, 1));

// An end that is behind the near plane, moved along the segment until it is not.
vec3 inFront(vec3 point, vec3 other) {
  float limit = -1.01 * depthRange.x;
  return point.z > limit ? mix(point, other, (limit - point.z) / (other.z - point.z)) : point;
}

void main() {
  vec3 first = toView(start);
  vec3 last = toView(end);
  bool isBehind = min(first.z, last.z) > -1.01 * depthRange.x;
  first = inFront(first, last);
  last = inFront(last, first);

  vec2 corner = CORNERS[gl_VertexID % 6];
  vec2 along = last.xy / -last.z - first.xy / -first.z;
  along = dot(along, along) > 0.0 ? normalize(along) : vec2(0.0);
  float across = corner.y * (0.5 * diameter + 0.5 / pixelRatio);
  vec2 offset = across * vec2(-along.y, along.x) + (corner.x - 0.5) * 0.5 * diameter * along;

  vPoint = corner.x == 0.0 ? first : last;
  // Times the depth, so that the fragment can undo the perspective correction.
  vAcross = across * -vPoint.z;
  gl_Position = isBehind ? OFF_SCREEN : projection * vec4(vPoint.xy - offset * pixelSize * vPoint.z, vPoint.z, 1.0);
}
`;

const fragmentShader = /* glsl */ `
${common}
uniform float diameter;
uniform float hiddenOpacity;
in vec3 vPoint;
in float vAcross;
out vec4 fragment;

void main() {
  if (isClipped(vPoint)) discard;
  float depth = -vPoint.z;
  float cover = clamp((0.5 * diameter - abs(vAcross / depth)) * pixelRatio + 0.5, 0.0, 1.0);
  bool isHidden = depth * (1.0 - lift - diameter * pixelSize) > solidDepthAt(gl_FragCoord.xy / targetSize);
  if (isHidden || isCutAway(vPoint)) cover *= hiddenOpacity;
  fragment = vec4(baseColor, 1.0) * cover;
}
`;

export const linesProgram = { vertexShader, fragmentShader };
