/** The points of a cloud, as round dots. Most of their shading is the eye-dome lighting in `composite.ts`. */

import { common, paint, paintAttribute, translucency } from "./common";

const vertexShader = /* glsl */ `
${common}
${paint}
${paintAttribute}
uniform float diameter;
in vec3 point;
flat out vec3 vColor;
flat out float vDepth;

void main() {
  vec3 viewPoint = toView(point);
  vDepth = -viewPoint.z;
  vColor = colorOf(vertexPaint());
#if !defined(LEVELS) && !defined(RGB)
  // Where color means nothing else, it tells near from far. Sparse points have no other cue.
  float nearness = clamp(0.3 + (cameraDistance - vDepth) / min(0.3 * cameraDistance, 1.0), -1.0, 1.0);
  vColor = nearness > 0.0 ? mix(vColor, vec3(1.0), 0.45 * nearness) : vColor * (1.0 + 0.3 * nearness);
#endif
  gl_PointSize = max(diameter * pixelRatio, 1.0);
  gl_Position = isClipped(viewPoint) || isCutAway(viewPoint) ? OFF_SCREEN : projection * vec4(viewPoint, 1.0);
}
`;

const fragmentShader = /* glsl */ `
${common}
${translucency}
uniform float diameter;
flat in vec3 vColor;
flat in float vDepth;
out vec4 fragment;

void main() {
  vec2 offset = 2.0 * gl_PointCoord - 1.0;
  float spread = dot(offset, offset);
  if (spread > 1.0 && diameter * pixelRatio > 2.0) discard;
  // Dots that are large enough to be told apart are shaded as balls.
  float roundness = smoothstep(3.0, 8.0, diameter);
  vec3 color = vColor * (1.0 - roundness * (0.22 * spread + 0.1 * (offset.x + offset.y) - 0.06));
#ifdef TRANSLUCENT
  float behind = depthBehind(vDepth);
  fragment = absorbed(color, opacity * mix(1.0, 0.45 * xrayFade(behind), hiddenShare(behind, vDepth)));
#else
  fragment = vec4(color, CLOUD_ALPHA);
#endif
}
`;

export const cloudProgram = { vertexShader, fragmentShader };
