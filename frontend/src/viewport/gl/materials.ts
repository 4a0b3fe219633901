/** The shader programs, and the one set of uniforms that they all read. */

import {
  CustomBlending,
  DoubleSide,
  GLSL3,
  Matrix4,
  NoBlending,
  OneFactor,
  OneMinusSrcAlphaFactor,
  RawShaderMaterial,
  type ShaderMaterialParameters,
  type Texture,
  Vector2,
  Vector3,
  Vector4,
} from "three";

import type { Role } from "../scene";
import { cloudProgram } from "./shaders/cloud";
import { compositeProgram } from "./shaders/composite";
import { linesProgram } from "./shaders/lines";
import { marksProgram } from "./shaders/marks";
import { surfaceProgram } from "./shaders/surface";

const PROGRAMS = {
  surface: surfaceProgram,
  cloud: cloudProgram,
  marks: marksProgram,
  lines: linesProgram,
  composite: compositeProgram,
};

const BLENDED = { blending: CustomBlending, blendSrc: OneFactor, depthTest: false, depthWrite: false };
const BLENDING: Record<Role | "copy", ShaderMaterialParameters> = {
  solid: { blending: NoBlending },
  translucent: { ...BLENDED, blendDst: OneFactor },
  annotation: { ...BLENDED, blendDst: OneMinusSrcAlphaFactor },
  copy: { blending: NoBlending, depthTest: false, depthWrite: false },
};

/** The shaders' `#define`s. */
export type Features = Record<string, boolean>;

export type Uniforms = Materials["uniforms"];

const texture = (): { value: Texture | null } => ({ value: null });

/** Each variant of a program is compiled once, and kept for as long as its context. */
export class Materials {
  readonly uniforms = {
    // Of the view.
    pivot: { value: new Vector3() },
    pivotToView: { value: new Matrix4() },
    projection: { value: new Matrix4() },
    depthRange: { value: new Vector2() },
    cameraDistance: { value: 1 },
    pixelSize: { value: 1 },
    clipPlane: { value: new Vector4() },
    cutaway: { value: new Vector4() },
    cellBox: { value: new Vector4() },
    // Of the target.
    pixelRatio: { value: 1 },
    targetSize: { value: new Vector2() },
    supersampling: { value: 1 },
    solidColor: texture(),
    solidDepth: texture(),
    absorption: texture(),
    // Of the layer.
    baseColor: { value: new Vector3() },
    opacity: { value: 1 },
    hiddenOpacity: { value: 0 },
    lift: { value: 0 },
    ramp: texture(),
    rampLength: { value: 1 },
    zeroColor: { value: new Vector3() },
    nonfiniteColor: { value: new Vector3() },
    isCoarse: { value: false },
    pointTable: texture(),
    normalTable: texture(),
    paintTable: texture(),
    diameter: { value: 1 },
    shape: { value: 0 },
    isOpen: { value: false },
    outline: { value: new Vector4() },
  };
  readonly #variants = new Map<string, RawShaderMaterial>();

  get(program: keyof typeof PROGRAMS, role: Role | "copy", features: Features): RawShaderMaterial {
    const defines = { ...features, TRANSLUCENT: role === "translucent" };
    const key = JSON.stringify([program, role, defines]);
    let material = this.#variants.get(key);
    if (!material) {
      const shared = { glslVersion: GLSL3, side: DoubleSide, uniforms: this.uniforms };
      material = new RawShaderMaterial({ ...PROGRAMS[program], ...BLENDING[role], ...shared, defines });
      this.#variants.set(key, material);
    }
    return material;
  }
}
