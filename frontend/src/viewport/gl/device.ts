/** The page's one WebGL context. A browser keeps only about 16, so viewports share it and copy their pictures out. */

import {
  type BufferGeometry,
  Camera,
  DepthTexture,
  HalfFloatType,
  type Material,
  Mesh,
  Points,
  UnsignedByteType,
  WebGLRenderer,
  WebGLRenderTarget,
} from "three";

import { Materials } from "./materials";
import { Speed } from "./speed";

const FIRST_LOOK_MS = 3;
const MAX_PAUSE_MS = 60;

/** What a frame is drawn into before it goes on the canvas. Neither takes memory until it is used. */
export interface Targets {
  solid: WebGLRenderTarget;
  translucent: WebGLRenderTarget;
}

export class Device {
  readonly renderer: WebGLRenderer;
  readonly materials = new Materials();
  readonly speed: Speed;
  /** A frame that is drawn in slices has targets of its own, so that quick frames can come in between. */
  readonly targets: Record<"quick" | "sliced", Targets>;
  readonly #gl: WebGL2RenderingContext;
  readonly #objects = { triangles: new Mesh(), points: new Points() };
  /** three requires one, though the shaders have uniforms of their own for the view. */
  readonly #camera = new Camera();

  /** Null if the browser gives no context. */
  static open(): Device | null {
    // The picture is copied out in a later task, once it is finished, so it has to be preserved.
    const options: WebGLContextAttributes = { antialias: false, depth: false, preserveDrawingBuffer: true };
    const gl = document.createElement("canvas").getContext("webgl2", options);
    return gl && new Device(gl);
  }

  private constructor(gl: WebGL2RenderingContext) {
    this.#gl = gl;
    this.renderer = new WebGLRenderer({ canvas: gl.canvas, context: gl });
    // Sorting and culling would compute bounding spheres, which walks every position.
    this.renderer.sortObjects = false;
    this.#objects.triangles.frustumCulled = this.#objects.points.frustumCulled = false;
    this.renderer.autoClear = false;
    this.renderer.debug.onShaderError = (_context, program) => {
      throw new Error(`The graphics driver refused a shader. ${gl.getProgramInfoLog(program) ?? ""}`);
    };
    this.renderer.setClearColor(0, 0);
    this.targets = { quick: this.#createTargets(), sliced: this.#createTargets() };
    const names = gl.getExtension("WEBGL_debug_renderer_info");
    this.speed = new Speed(String(gl.getParameter(names?.UNMASKED_RENDERER_WEBGL ?? gl.RENDERER)));
  }

  get canvas(): HTMLCanvasElement {
    return this.renderer.domElement;
  }

  get isLost(): boolean {
    return this.#gl.isContextLost();
  }

  /** Resizing waits for all that is under way, so it belongs before any drawing. */
  resize(width: number, height: number): void {
    if (this.canvas.width !== width || this.canvas.height !== height)
      this.renderer.setSize(width, height, false);
  }

  /** Draw `count` vertices from `first` on, with the uniforms as they are now. */
  draw(
    primitive: "triangles" | "points",
    geometry: BufferGeometry,
    material: Material,
    first: number,
    count: number,
  ): void {
    const object = this.#objects[primitive];
    const idle = object.geometry;
    geometry.setDrawRange(first, count);
    object.geometry = geometry;
    object.material = material;
    this.renderer.render(object, this.#camera);
    object.geometry = idle;
  }

  /** Wait, without blocking, until the work just drawn is finished or the context is lost, and time it. */
  async finish(work: number): Promise<void> {
    const gl = this.#gl;
    const fence = gl.fenceSync(gl.SYNC_GPU_COMMANDS_COMPLETE, 0);
    if (!fence) return;
    gl.flush();
    const start = performance.now();
    const expected = work / this.speed.workIn(1);
    let busyFor = 0;
    // A fence has no event, and each look costs the page some time: one early look, then the rest when it is due.
    await pause(FIRST_LOOK_MS);
    while (gl.getSyncParameter(fence, gl.SYNC_STATUS) === gl.UNSIGNALED) {
      busyFor = performance.now() - start;
      await pause(Math.min(Math.max(0.8 * expected - busyFor, busyFor / 5), MAX_PAUSE_MS));
    }
    gl.deleteSync(fence);
    this.speed.record(work, busyFor, performance.now() - start);
  }

  dispose(): void {
    this.renderer.dispose();
    if (!this.isLost) this.renderer.forceContextLoss();
  }

  #createTargets(): Targets {
    const { extensions } = this.renderer;
    const hasFloats =
      extensions.has("EXT_color_buffer_float") || extensions.has("EXT_color_buffer_half_float");
    return {
      solid: new WebGLRenderTarget(1, 1, { depthTexture: new DepthTexture(1, 1) }),
      translucent: new WebGLRenderTarget(1, 1, {
        depthBuffer: false,
        type: hasFloats ? HalfFloatType : UnsignedByteType,
      }),
    };
  }
}

export function pause(milliseconds: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}
