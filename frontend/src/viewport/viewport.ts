/** A 3D view of a scene, with its camera and its picking. */

import type { ArraySource, CameraSpec, Pick, SceneSpec, Up } from "../protocol";
import { Gestures } from "./camera/gestures";
import { CameraRig } from "./camera/rig";
import { Controls } from "./controls";
import { Drawables } from "./gl/drawables";
import type { Frame, LayerCounts } from "./gl/frame";
import { type Client, scheduler } from "./gl/scheduler";
import { element, setText } from "./overlay/dom";
import { Guides } from "./overlay/guides";
import { toPng } from "./overlay/png";
import { hasDraft, type Layer, type Scene, SceneResolver } from "./scene";
import { composeShot, type Shot } from "./shot";

export interface ViewportListeners {
  onPick(pick: Pick): void;
  /** The user has moved the camera, since the flight of this number. */
  onCamera(camera: CameraSpec, flight: number): void;
  /** A scene with a new receipt has been painted whole. */
  onDrawn?(receipt: number): void;
}

export interface ViewportStatus {
  scenesDrawn: number;
  /** The newest scene is painted at full resolution, and the camera is still. */
  atRest: boolean;
  camera: CameraSpec;
  /** As drawn in the last painted frame. */
  layers: LayerCounts[];
}

export class Viewport {
  readonly #host: HTMLElement & { workbenchViewport?: Viewport };
  readonly #listeners: ViewportListeners;
  readonly #picture = element("canvas", "wb-image");
  readonly #notice = element("div", "wb-notice");
  readonly #guides = new Guides();
  readonly #resolver = new SceneResolver();
  readonly #lifetime = new AbortController();
  readonly #client: Client = {
    drawables: new Drawables(),
    compose: () => this.#compose(),
    showsDraftOf: (shot) => this.#showsDraftOf(shot),
    present: (frame, source) => this.#present(frame, source),
    fail: (message) => this.#showNotice(message),
  };
  #current: { scene: Scene; rig: CameraRig } | null = null;
  #painted: Frame | null = null;
  /** The last scene that was painted, or that a notice stands for. */
  #settledScene: Scene | null = null;
  #scenesDrawn = 0;
  #lastReceipt = 0;
  #size = { width: 0, height: 0 };
  #isOnScreen = false;
  /** Something has changed since the last shot was composed. */
  #isStale = false;
  #lastShot: Shot | null = null;

  constructor(host: HTMLElement, listeners: ViewportListeners) {
    this.#host = host;
    this.#listeners = listeners;
    const controls = new Controls({
      current: () => this.#painted && this.#current && { shot: this.#painted.shot, rig: this.#current.rig },
      onMove: () => this.#invalidate(),
      onMoveEnd: () => this.#reportCamera(),
      onPick: (pick) => listeners.onPick(pick),
    });
    new Gestures(this.#picture, controls, this.#lifetime.signal);
    // A browser that has refused a context may give one later.
    const retry = () => this.#notice.textContent && this.#invalidate();
    host.addEventListener("pointerenter", retry, { signal: this.#lifetime.signal });
    this.#picture.role = "img";
    this.#picture.ariaLabel = "3D view";
    host.classList.add("wb-plot");
    host.append(this.#picture, this.#guides.node, controls.label.node, this.#notice);
    this.#host.workbenchViewport = this;
    scheduler.join(this.#client);
    this.#watchLayout();
    this.#watchPixelRatio();
  }

  /** Whether a scene has been shown but not yet painted. */
  get isBusy(): boolean {
    return this.#current !== null && this.#current.scene !== this.#settledScene;
  }

  /** Draw a scene once the viewport is on screen, unless a newer one comes first. */
  show(spec: SceneSpec, arrays: ArraySource): void {
    const scene = this.#resolver.resolve(spec, arrays);
    const rig = this.#current?.rig ?? new CameraRig(scene);
    rig.follow(scene);
    this.#current = { scene, rig };
    this.#invalidate();
  }

  /** Go to the overview, with `up` as the upright axis if it is given. */
  reset(up?: Up): void {
    if (!this.#current) return;
    const { scene, rig } = this.#current;
    rig.goTo(scene.overviews[up ?? rig.up], up ?? rig.up);
    this.#invalidate();
    this.#reportCamera();
  }

  /** The current view at full resolution, on the page's background. */
  async toPng(): Promise<Blob> {
    await scheduler.paintWhole(this.#client);
    if (!this.#painted) throw new Error(this.#notice.textContent || "There is no picture to save.");
    return toPng(this.#host, this.#picture, this.#guides);
  }

  dispose(): void {
    this.#lifetime.abort();
    this.#client.drawables.dispose();
    scheduler.leave(this.#client);
    this.#current = this.#painted = this.#settledScene = this.#lastShot = null;
    this.#picture.width = 0;
    this.#host.replaceChildren();
    delete this.#host.workbenchViewport;
  }

  /** For tests and benchmarks. Null while there is no picture or no WebGL context. */
  status(): ViewportStatus | null {
    if (!this.#painted || !scheduler.hasContext) return null;
    const { shot, isWhole, counts } = this.#painted;
    const atRest = isWhole && !hasDraft(shot.scene) && !this.#isStale && shot === this.#lastShot;
    return { scenesDrawn: this.#scenesDrawn, atRest, camera: shot.camera, layers: counts };
  }

  /** Where one of a layer's positions is painted, in the coordinates of pointer events (`clientX`, `clientY`). */
  project(structure: string, name: string, row: number): { x: number; y: number } | null {
    const layer = this.#paintedLayer(structure, name);
    const view = layer && this.#painted?.shot.views.find((cell) => cell.layers.includes(layer));
    if (!layer || !view) return null;
    const { x, y } = view.toScreen(view.pointAt(layer, row));
    const { left, top } = this.#host.getBoundingClientRect();
    return { x: left + x, y: top + y };
  }

  /** The flat positions of a layer, as painted. */
  positions(structure: string, name: string): Float32Array | null {
    return this.#paintedLayer(structure, name)?.positions ?? null;
  }

  #paintedLayer(structure: string, name: string): Layer | undefined {
    return this.#painted?.shot.scene.layers.find(
      (layer) => layer.structure === structure && layer.name === name,
    );
  }

  #invalidate(): void {
    this.#isStale = true;
    if (this.#isOnScreen && this.#current) scheduler.request(this.#client);
  }

  #reportCamera(): void {
    if (this.#current) this.#listeners.onCamera(this.#current.rig.destination, this.#current.scene.flight);
  }

  #compose(): Shot | null {
    const { width, height } = this.#size;
    if (!this.#current || width < 1 || height < 1) return null;
    const { scene, rig } = this.#current;
    if (scene.layers.length === 0) {
      this.#showNotice("There is no finite vertex to draw.");
      return null;
    }
    rig.advance(performance.now());
    this.#isStale = false;
    this.#lastShot = composeShot(scene, rig.camera, rig.up, width, height);
    return this.#lastShot;
  }

  #showsDraftOf({ scene, camera, up, width, height }: Shot): boolean {
    const shown = this.#painted?.shot;
    if (!shown || !hasDraft(shown.scene) || hasDraft(scene)) return false;
    const isSameView = JSON.stringify([camera, up]) === JSON.stringify([shown.camera, shown.up]);
    return isSameView && width === shown.width && height === shown.height;
  }

  #present(frame: Frame, source: HTMLCanvasElement): void {
    const picture = this.#picture;
    if (picture.width !== source.width) picture.width = source.width;
    if (picture.height !== source.height) picture.height = source.height;
    const context = picture.getContext("2d");
    context?.clearRect(0, 0, picture.width, picture.height);
    context?.drawImage(source, 0, 0);
    this.#guides.show(frame.shot);
    setText(this.#notice, "");

    if (frame.shot.scene !== this.#settledScene) this.#scenesDrawn++;
    this.#settledScene = frame.shot.scene;
    this.#painted = frame;
    const { receipt = 0 } = frame.shot.scene;
    if (frame.isWhole && receipt > this.#lastReceipt) {
      this.#lastReceipt = receipt;
      this.#listeners.onDrawn?.(receipt);
    }
    if (this.#current?.rig.isFlying) this.#invalidate();
  }

  #showNotice(text: string): void {
    setText(this.#notice, text);
    this.#picture.width = 0;
    this.#guides.node.hidden = true;
    this.#painted = null;
    this.#settledScene = this.#current?.scene ?? null;
    this.#client.drawables.dispose();
  }

  #watchLayout(): void {
    const visibility = new IntersectionObserver((entries) => {
      this.#isOnScreen = entries[entries.length - 1].isIntersecting;
      if (this.#isStale) this.#invalidate();
    });
    const size = new ResizeObserver(([{ contentRect }]) => {
      this.#size = { width: contentRect.width, height: contentRect.height };
      this.#invalidate();
    });
    for (const observer of [size, visibility]) {
      observer.observe(this.#host);
      this.#lifetime.signal.addEventListener("abort", () => observer.disconnect());
    }
  }

  #watchPixelRatio(): void {
    const onChange = () => {
      this.#invalidate();
      this.#watchPixelRatio();
    };
    const query = matchMedia(`(resolution: ${devicePixelRatio}dppx)`);
    query.addEventListener("change", onChange, { once: true, signal: this.#lifetime.signal });
  }
}
