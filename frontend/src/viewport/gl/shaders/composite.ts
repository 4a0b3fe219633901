/** Puts the offscreen targets on the canvas: averages their samples, shades clouds and adds what is translucent. */

import { common } from "./common";

const vertexShader = /* glsl */ `
void main() {
  gl_Position = vec4(gl_VertexID == 1 ? 3.0 : -1.0, gl_VertexID == 2 ? 3.0 : -1.0, 0.0, 1.0);
}
`;

const fragmentShader = /* glsl */ `
${common}
uniform sampler2D solidColor;
uniform sampler2D absorption;
uniform int supersampling;
uniform float diameter;
out vec4 fragment;

// From 0 to 1, how steeply the neighbor in a direction on screen stands in front of a point.
float rise(vec2 place, float depth, vec2 direction) {
  float reach = clamp(0.6 * diameter, 1.5, 3.0);
  float height = max(depth - solidDepthAt(place + direction * reach * pixelRatio / targetSize), 0.0);
  float slope = height / (depth * pixelSize * max(reach, 0.6 * diameter));
  return slope / (slope + 1.6);
}

float shadowAlong(vec2 place, float depth, vec2 direction) {
  float ahead = rise(place, depth, direction);
  float behind = rise(place, depth, -direction);
  // A rise on both sides is a gap between points. It counts for little, or a scan would be all dark specks.
  float tilt = abs(ahead - behind) + 0.2 * min(ahead, behind);
  // Neighbors to the upper left count most, as if the light came from there.
  return tilt + 0.7 * (ahead - behind) * dot(direction, vec2(-0.64, 0.77));
}

// Eye-dome lighting (Boucheny, 2009): a point is the darker, the more its neighbors on screen stand in front of it.
float eyeDome(vec2 place, float angle) {
  float depth = solidDepthAt(place);
  vec2 direction = vec2(cos(angle), sin(angle));
  float shadow = shadowAlong(place, depth, direction) + shadowAlong(place, depth, vec2(-direction.y, direction.x));
  return exp(-0.38 * shadow);
}

vec4 solidAt(vec2 place) {
#ifdef CLOUDS
  vec4 sum = vec4(0.0);
  int count = supersampling * supersampling;
  for (int index = 0; index < count; index++) {
    vec2 offset = (vec2(index % supersampling, index / supersampling) + 0.5) / float(supersampling) - 0.5;
    vec2 samplePlace = place + offset / targetSize;
    vec4 color = textureLod(solidColor, samplePlace, 0.0);
    if (color.a < 0.5 * CLOUD_ALPHA) continue;
    if (color.a < 1.5 * CLOUD_ALPHA) color.rgb *= eyeDome(samplePlace, 0.3927 * float(index));
    sum += vec4(color.rgb, 1.0);
  }
  return sum / float(count);
#else
  // Between four samples, a linear filter gives their mean.
  return textureLod(solidColor, place, 0.0);
#endif
}

void main() {
  vec2 place = gl_FragCoord.xy / targetSize;
  fragment = solidAt(place);
#ifdef ABSORPTION
  vec4 sum = min(textureLod(absorption, place, 0.0), 6e4);
  fragment = mix(fragment, vec4(min(sum.rgb / max(sum.a, 1e-4), 1.0), 1.0), 1.0 - exp(-sum.a));
#endif
}
`;

export const compositeProgram = { vertexShader, fragmentShader };
