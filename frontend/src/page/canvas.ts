/** The 3D view and what lies over and under it. A widget and an exported page both show one. */

import type { ArraySource, SceneSpec, Up } from "../protocol";
import { Viewport } from "../viewport";
import type { LoadPlotly } from "./chart";
import { button, element, keepPressKeys } from "./dom";
import { type Actions, HtmlView } from "./html";
import { downloadPng } from "./png";
import { type Playback, TimelineView } from "./timeline";

export const HTML_PLACES = ["legend", "card", "messages", "status"] as const;
export type HtmlPlace = (typeof HTML_PLACES)[number];

export interface CanvasOptions {
  actions: Actions;
  loadPlotly: LoadPlotly;
  setPlayback(playback: Playback): void;
}

export class CanvasView {
  readonly html: Record<HtmlPlace, HtmlView>;
  readonly timeline: TimelineView;
  readonly viewport: Viewport;
  readonly #actions: Actions;
  readonly #scene: HTMLElement;
  /** For what goes wrong on the page, of which the kernel knows nothing. */
  readonly #failure = element("div", "wb-messages");
  readonly #upButton = button("wb-tool wb-up", "", "Switch the axis that points up", () => this.#switchUp());
  /** The last scene's. It differs from `#up` until the kernel has answered, and for good if there is none. */
  #sceneUp: Up | null = null;
  #up: Up = "z";

  constructor(node: HTMLElement, { actions, loadPlotly, setPlayback }: CanvasOptions) {
    this.#actions = actions;
    const htmlView = (place: HtmlPlace) => new HtmlView(element("div", `wb-${place}`), actions);
    this.html = {
      legend: htmlView("legend"),
      card: htmlView("card"),
      messages: htmlView("messages"),
      status: htmlView("status"),
    };
    const { legend, card, messages, status } = this.html;
    this.timeline = new TimelineView(status.node, { loadPlotly, setPlayback, viewport: () => this.viewport });

    const plot = element("div", "wb-plot");
    const picture = element("div", "wb-picture", plot, this.#toolbar());
    const over = element("div", "wb-over", this.#failure, messages.node, card.node);
    this.#scene = element("div", "wb-scene", picture, legend.node, over);
    node.append(this.#scene, this.timeline.node);
    keepPressKeys(node);

    this.viewport = new Viewport(plot, {
      onPick: (pick) => actions.send(["select", pick.structure, pick.element, pick.index]),
      onCamera: (camera, flight) => actions.send(["camera", flight, camera]),
      onDrawn: (receipt) => actions.send(["drawn", receipt]),
    });
  }

  showScene(scene: SceneSpec, arrays: ArraySource): void {
    if (scene.up !== this.#sceneUp) this.#showUp(scene.up);
    this.#sceneUp = scene.up;
    this.viewport.show(scene, arrays);
  }

  /** Say what went wrong, until the message is clicked. */
  showFailure(lead: string, error: unknown): void {
    console.error(error);
    const text = error instanceof Error ? error.message : String(error);
    const message = element("div", "wb-message wb-error", element("b", "", lead), ` ${text}`);
    message.role = "alert";
    message.addEventListener("click", () => message.remove());
    this.#failure.replaceChildren(message);
  }

  dispose(): void {
    this.timeline.dispose();
    this.viewport.dispose();
  }

  #toolbar(): HTMLElement {
    const reset = button("wb-tool wb-reset", "Reset view", "Fly back to the overview", () => {
      this.viewport.reset();
      this.#actions.send(["reset"]);
    });
    const png = button(
      "wb-tool wb-png",
      "PNG",
      "Download this view as a picture",
      () => void this.#savePng(),
    );
    return element("div", "wb-toolbar", this.#upButton, reset, png);
  }

  #showUp(up: Up): void {
    this.#up = up;
    this.#upButton.textContent = `${up} up`;
  }

  #switchUp(): void {
    this.#showUp(this.#up === "z" ? "y" : "z");
    this.viewport.reset(this.#up);
    this.#actions.send(["up", this.#up]);
  }

  async #savePng(): Promise<void> {
    try {
      await downloadPng(await this.viewport.toPng(), this.#scene, this.html.legend.node);
    } catch (error) {
      this.showFailure("The picture was not saved.", error);
    }
  }
}
