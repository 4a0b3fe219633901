/**
 * GLSL that the programs share. Colors stay in sRGB from the scene to the screen, so that they match the legend.
 * Positions are in view coordinates: radii of the frame, from the camera, which looks down -z.
 */

import { NONFINITE_LEVEL, TOP_LEVEL, ZERO_LEVEL } from "../../../protocol";

export const common = /* glsl */ `
precision highp float;
precision highp int;
precision highp sampler2D;
precision highp usampler2D;

uniform vec3 pivot;
uniform mat4 pivotToView;
uniform mat4 projection;
uniform vec2 depthRange;
uniform float cameraDistance;
uniform float pixelSize;       // Of a CSS pixel, at depth 1.
uniform float pixelRatio;      // The target's pixels in a CSS pixel.
uniform vec2 targetSize;
uniform vec4 clipPlane;
uniform vec4 cutaway;          // Its center, radius and depth.
uniform sampler2D solidDepth;
uniform vec3 baseColor;
uniform float opacity;
uniform float lift;

const vec4 OFF_SCREEN = vec4(2.0, 2.0, 2.0, 1.0);
// The alpha that marks the points of a cloud in the solid target.
const float CLOUD_ALPHA = 0.5;

// Subtracting the pivot first keeps float32's digits in a close-up.
vec3 toView(vec3 point) {
  return (pivotToView * vec4(point - pivot, 1.0)).xyz;
}

bool isClipped(vec3 point) {
  return dot(clipPlane, vec4(point, 1.0)) > 0.0;
}

// How many CSS pixels outside the cutaway's outline a point is seen.
float pixelsFromCutaway(vec3 point) {
  return (distance(point.xy / -point.z, cutaway.xy) - cutaway.z) / pixelSize;
}

bool isCutAway(vec3 point) {
  return -point.z < cutaway.w && pixelsFromCutaway(point) < 0.0;
}

// The depth of the nearest solid layer, at a place from 0 to 1 in the picture.
float solidDepthAt(vec2 place) {
  float stored = textureLod(solidDepth, place, 0.0).r;
  return depthRange.x / (1.0 - stored + stored * depthRange.x / depthRange.y);
}
`;

/** A "paint" is what is interpolated between vertices: a color, or else a place on the ramp and two flags. */
export const paint = /* glsl */ `
uniform sampler2D ramp;
uniform float rampLength;
uniform vec3 zeroColor;
uniform vec3 nonfiniteColor;

vec3 paintOfLevel(float level) {
  float place = level > ${TOP_LEVEL}.5 ? 0.0 : level / ${TOP_LEVEL}.0;
  return vec3(place, float(level != ${ZERO_LEVEL}.0), float(level == ${NONFINITE_LEVEL}.0));
}

vec3 colorOf(vec3 paint) {
#if defined(LEVELS)
  if (paint.z > 0.0) return nonfiniteColor;
  if (paint.y <= 0.0) return zeroColor;
  return textureLod(ramp, vec2((paint.x * (rampLength - 1.0) + 0.5) / rampLength, 0.5), 0.0).rgb;
#elif defined(RGB)
  return paint;
#else
  return baseColor;
#endif
}
`;

export const paintAttribute = /* glsl */ `
#if defined(LEVELS)
  in float level;
  vec3 vertexPaint() { return paintOfLevel(level); }
#elif defined(RGB)
  in vec3 rgb;
  vec3 vertexPaint() { return rgb / 255.0; }
#else
  vec3 vertexPaint() { return vec3(0.0); }
#endif
`;

/** Translucent fragments add up their optical thickness, and their colors weighted by it. No order is needed. */
export const translucency = /* glsl */ `
vec4 absorbed(vec3 color, float alpha) {
  float thickness = -log(1.0 - min(alpha, 0.98));
  return vec4(color * thickness, thickness);
}

// How far a fragment is behind the solid layers, or if negative, in front of them.
float depthBehind(float depth) {
  return depth - solidDepthAt(gl_FragCoord.xy / targetSize);
}

// From 0 to 1. It rises gradually, so a surface that coincides with a solid one does not fight it.
float hiddenShare(float behind, float depth) {
  return smoothstep(lift, lift + 0.02, behind / depth);
}

// What is hidden fades with depth, or the far side of a shape would make the solid in front look like glass.
float xrayFade(float behind) {
  return 1.0 - 0.85 * smoothstep(0.25, 1.0, behind);
}
`;
