/**
 * Shares the graphics among the viewports of a page. Only one draw is ever under way, so frames never queue up.
 *
 * A viewport that has changed gets a quick frame. If that had to be a draft, and the viewport then stays as it is,
 * the whole frame follows in slices, between which anything more urgent goes first.
 */

import { hasDraft } from "../scene";
import type { Shot } from "../shot";
import { Device, pause } from "./device";
import type { Drawables } from "./drawables";
import { Frame } from "./frame";
import { quickQuality, sliceWork, wholeQuality } from "./quality";

/** How long a viewport has to stay as it is before its draft is refined. */
const REST_MS = 120;

/** After a loss, a browser may need a moment before it gives out a new context. */
const REOPEN_MS = 500;

export interface Client {
  readonly drawables: Drawables;
  /** Its newest state, or null if it has nothing to draw. */
  compose(): Shot | null;
  /** Whether its picture is the kernel's draft of this shot, which another draft would not improve. */
  showsDraftOf(shot: Shot): boolean;
  /** Copy a finished frame from the shared canvas. */
  present(frame: Frame, source: HTMLCanvasElement): void;
  fail(message: string): void;
}

class Scheduler {
  readonly #clients = new Set<Client>();
  /** In the order in which they asked. */
  readonly #changed = new Set<Client>();
  /** The shots that are on show as drafts, and since when. */
  readonly #drafts = new Map<Client, { shot: Shot; since: number }>();
  readonly #captures: { client: Client; done: () => void }[] = [];
  #refinement: { client: Client; frame: Frame } | null = null;
  #device: Device | null = null;
  #isRunning = false;
  #timer = 0;

  get hasContext(): boolean {
    return this.#device?.isLost === false;
  }

  join(client: Client): void {
    this.#clients.add(client);
  }

  leave(client: Client): void {
    this.#clients.delete(client);
    this.#changed.delete(client);
    this.#dropDraft(client);
    if (this.#clients.size === 0) this.#closeDevice();
  }

  /** Have a client's newest state painted soon. */
  request(client: Client): void {
    if (!this.#clients.has(client)) return;
    this.#changed.add(client);
    this.#dropDraft(client);
    void this.#run();
  }

  /** Paint a client's newest state at full resolution, and let nothing interrupt. */
  paintWhole(client: Client): Promise<void> {
    return new Promise((done) => {
      this.#captures.push({ client, done });
      void this.#run();
    });
  }

  async #run(): Promise<void> {
    if (this.#isRunning) return;
    this.#isRunning = true;
    // Changes that are made together are drawn together.
    await Promise.resolve();
    while (this.#changed.size > 0 || this.#captures.length > 0 || this.#restedDraft()) {
      const capture = this.#captures.shift();
      if (capture)
        await this.#attempt(capture.client, (device) => this.#capture(device, capture.client)).then(
          capture.done,
        );
      const [changed] = this.#changed;
      if (changed) await this.#attempt(changed, (device) => this.#paintQuickly(device, changed));
      const rested = this.#restedDraft();
      if (rested)
        await this.#attempt(rested.client, (device) => this.#refine(device, rested.client, rested.shot));
    }
    this.#isRunning = false;
    clearTimeout(this.#timer);
    if (this.#drafts.size > 0) this.#timer = window.setTimeout(() => void this.#run(), REST_MS / 4);
  }

  /** Do some drawing for a client. A failure is that client's alone. */
  async #attempt(client: Client, work: (device: Device) => Promise<void>): Promise<void> {
    if (!this.#clients.has(client)) return;
    try {
      if (this.#device?.isLost) await this.#recover();
      const device = this.#device ?? this.#openDevice();
      if (device) return await work(device);
      client.fail("The 3D view needs WebGL, which this browser has turned off.");
    } catch (error) {
      if (this.#device?.isLost) return this.request(client);
      console.error(error);
      client.fail(`The 3D view failed: ${error instanceof Error ? error.message : String(error)}`);
    }
    this.#changed.delete(client);
    this.#dropDraft(client);
  }

  async #paintQuickly(device: Device, client: Client): Promise<void> {
    this.#changed.delete(client);
    const shot = client.compose();
    if (!shot) return;
    const quality = quickQuality(shot, device.speed);
    if (quality.maxWork < Infinity && client.showsDraftOf(shot)) {
      this.#drafts.set(client, { shot, since: -Infinity });
      return;
    }
    const nextRefresh = new Promise(requestAnimationFrame);
    const frame = new Frame(device, device.targets.quick, shot, client.drawables, quality);
    await this.#drawSlice(device, client, frame, Infinity);
    const isWorthRefining = !frame.isWhole && !hasDraft(shot.scene);
    if (isWorthRefining && this.#clients.has(client) && !this.#changed.has(client)) {
      this.#drafts.set(client, { shot, since: performance.now() });
    }
    // More than one frame between two refreshes of the screen would be wasted.
    if (this.#changed.has(client)) await nextRefresh;
  }

  async #refine(device: Device, client: Client, shot: Shot): Promise<void> {
    if (this.#refinement?.client !== client) {
      this.#refinement = {
        client,
        frame: new Frame(device, device.targets.sliced, shot, client.drawables, wholeQuality(shot)),
      };
    }
    const { frame } = this.#refinement;
    await this.#drawSlice(device, client, frame, sliceWork(device.speed));
    if (frame.isDrawn) this.#dropDraft(client);
  }

  async #capture(device: Device, client: Client): Promise<void> {
    this.#dropDraft(client);
    const shot = client.compose();
    if (!shot) return;
    const frame = new Frame(device, device.targets.quick, shot, client.drawables, wholeQuality(shot));
    while (!frame.isDrawn && !device.isLost && this.#clients.has(client)) {
      await this.#drawSlice(device, client, frame, sliceWork(device.speed));
    }
  }

  /** Draw a slice and wait for it. If it was the frame's last, present the frame. */
  async #drawSlice(device: Device, client: Client, frame: Frame, maxWork: number): Promise<void> {
    await device.finish(frame.drawSlice(maxWork));
    if (device.isLost) return this.request(client);

    if (frame.isDrawn && this.#clients.has(client)) client.present(frame, device.canvas);
  }

  /** The draft to refine next, which is the one that has rested longest. */
  #restedDraft(): { client: Client; shot: Shot } | null {
    for (const [client, { shot, since }] of this.#drafts) {
      if (performance.now() - since >= REST_MS) return { client, shot };
    }
    return null;
  }

  #dropDraft(client: Client): void {
    this.#drafts.delete(client);
    if (this.#refinement?.client === client) this.#refinement = null;
  }

  #openDevice(): Device | null {
    const device = Device.open();
    this.#device = device;
    device?.canvas.addEventListener("webglcontextlost", () => {
      // Every picture is still on show. One client is asked to draw, which opens the next context.
      const [client] = this.#clients;
      if (device === this.#device && client) this.request(client);
    });
    return device;
  }

  #closeDevice(): void {
    this.#device?.dispose();
    this.#device = this.#refinement = null;
  }

  async #recover(): Promise<void> {
    this.#closeDevice();
    for (const client of this.#clients) client.drawables.dispose();
    await pause(REOPEN_MS);
  }
}

export const scheduler = new Scheduler();
