/** Marks: flat symbols of a fixed size. Each is seen or hidden as a whole, so none is half buried in its surface. */

import { common, paint, paintAttribute } from "./common";

export const SHAPES = ["circle", "square", "diamond", "cross"];

const vertexShader = /* glsl */ `
${common}
${paint}
${paintAttribute}
uniform float diameter;
uniform float hiddenOpacity;
uniform vec4 cellBox;          // Its corner and size, from 0 to 1 in the picture.
in vec3 point;
flat out vec4 vColor;

void main() {
  vec3 viewPoint = toView(point);
  gl_Position = projection * vec4(viewPoint, 1.0);
  gl_PointSize = (diameter + 3.0) * pixelRatio;

  // The farthest of a few depths, since the surface under a mark may slope steeply.
  vec2 place = cellBox.xy + cellBox.zw * (0.5 + 0.5 * gl_Position.xy / gl_Position.w);
  vec3 nudge = vec3(pixelRatio / targetSize, 0.0);
  float across = max(solidDepthAt(place - nudge.xz), solidDepthAt(place + nudge.xz));
  float up = max(solidDepthAt(place - nudge.zy), solidDepthAt(place + nudge.zy));
  bool isHidden = -viewPoint.z * (1.0 - lift) > max(across, up);

  vColor = vec4(colorOf(vertexPaint()), opacity * (isHidden ? hiddenOpacity : 1.0));
  if (vColor.a == 0.0 || isClipped(viewPoint)) gl_Position = OFF_SCREEN;
}
`;

const fragmentShader = /* glsl */ `
${common}
uniform float diameter;
uniform int shape;
uniform bool isOpen;
uniform vec4 outline;
flat in vec4 vColor;
out vec4 fragment;

// The signed distance to the symbol's edge, in CSS pixels.
float toEdge(vec2 offset, float radius) {
  float major = max(offset.x, offset.y);
  if (shape == ${SHAPES.indexOf("square")}) return major - 0.88 * radius;
  if (shape == ${SHAPES.indexOf("diamond")}) return (offset.x + offset.y - 1.08 * radius) * 0.7071;
  if (shape == ${SHAPES.indexOf("cross")}) return max(major - radius, min(offset.x, offset.y) - 0.36 * radius);
  return length(offset) - radius;
}

float cover(float signedDistance) {
  return clamp(0.5 - signedDistance * pixelRatio, 0.0, 1.0);
}

void main() {
  float edge = toEdge(abs(gl_PointCoord - 0.5) * (diameter + 3.0), 0.5 * diameter);
  float fill;
  float border;
  if (isOpen) {
    float fromStroke = abs(edge + 0.9) - 1.1;
    fill = cover(fromStroke);
    border = 0.45 * cover(fromStroke - 0.6);
  } else {
    fill = cover(edge + 0.5 * outline.a);
    border = cover(edge - 0.4);
  }
  fragment = vColor.a * mix(vec4(outline.rgb, 1.0) * border * outline.a, vec4(vColor.rgb, 1.0), fill);
}
`;

export const marksProgram = { vertexShader, fragmentShader };
