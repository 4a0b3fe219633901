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

// Eye-dome lighting (Boucheny, 2009): a point is the darker, the more its neighbors on screen stand in front of it.
float eyeDome(vec2 place, float angle) {
  float depth = solidDepthAt(place);
  float reach = clamp(0.6 * diameter, 1.4, 3.0);
  vec2 direction = vec2(cos(angle), sin(angle));
  float shadow = 0.0;
  for (int side = 0; side < 4; side++) {
    float rise = depth - solidDepthAt(place + direction * reach * pixelRatio / targetSize);
    float slope = max(rise, 0.0) / (depth * pixelSize * max(reach, 0.6 * diameter));
    // Neighbors to the upper left count most, as if the light came from there.
    shadow += slope / (slope + 2.5) * (1.0 + 0.5 * dot(direction, vec2(-0.64, 0.77)));
    direction = vec2(-direction.y, direction.x);
  }
  return exp(-0.36 * shadow);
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
