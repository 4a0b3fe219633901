/** Ties each widget's traits to its view. The other halves are in `workbench/view/widgets/`. */

import { arraySource } from "./page/arrays";
import { CanvasView, HTML_PLACES, type HtmlPlace } from "./page/canvas";
import { ChartView, type LoadPlotly, type MaybeFigure } from "./page/chart";
import { type Actions, HtmlView } from "./page/html";
import type { Playback, TimelineSpec } from "./page/timeline";
import type { SceneSpec } from "./protocol";
import type { Viewport } from "./viewport";

type SlotName = `slot_${number}`;

/** The traits of all three kinds of widget. */
interface Traits extends Playback, Record<HtmlPlace, string> {
  scene: SceneSpec;
  slots: SlotName[];
  [slot: SlotName]: { id: number; data: DataView };
  timeline: TimelineSpec | null;
  shown_position: number;
  value: string;
  figure: MaybeFigure;
}

/** The part of anywidget's model that is used here. */
export interface Model {
  get<Name extends keyof Traits>(name: Name): Traits[Name];
  set<Name extends keyof Playback>(name: Name, value: Playback[Name]): void;
  save_changes(): void;
  send(content: unknown): void;
  on(event: string, callback: () => void): void;
  off(event: string, callback: () => void): void;
}

export interface WidgetContext {
  model: Model;
  el: HTMLElement;
  loadPlotly: LoadPlotly;
}

type Cleanup = () => void;

/** Call `show` now, and whenever one of the traits changes. */
function follow(model: Model, names: (keyof Traits)[], show: () => void): Cleanup {
  for (const name of names) model.on(`change:${name}`, show);
  show();
  return () => {
    for (const name of names) model.off(`change:${name}`, show);
  };
}

function actionsOf(model: Model): Actions {
  return { send: (action) => model.send(action) };
}

function canvas({ model, el, loadPlotly }: WidgetContext): Cleanup {
  const view = new CanvasView(el, {
    actions: actionsOf(model),
    loadPlotly,
    setPlayback({ position, playing }) {
      model.set("position", position);
      model.set("playing", playing);
      model.save_changes();
    },
  });
  const showScene = () => {
    const slots = model.get("slots").map((name) => model.get(name));
    view.showScene(model.get("scene"), arraySource(new Map(slots.map(({ id, data }) => [id, data]))));
  };
  const showTimeline = () =>
    view.timeline.show({
      spec: model.get("timeline"),
      position: model.get("position"),
      shownPosition: model.get("shown_position"),
      playing: model.get("playing"),
    });
  const cleanups = [
    ...HTML_PLACES.map((place) => follow(model, [place], () => view.html[place].show(model.get(place)))),
    follow(model, ["timeline", "position", "shown_position", "playing"], showTimeline),
    // New arrays always come with a new scene, which names them.
    follow(model, ["scene"], showScene),
  ];
  return () => {
    for (const cleanup of cleanups) cleanup();
    view.dispose();
  };
}

function text({ model, el }: WidgetContext): Cleanup {
  const view = new HtmlView(el, actionsOf(model));
  return follow(model, ["value"], () => view.show(model.get("value")));
}

function chart({ model, el, loadPlotly }: WidgetContext): Cleanup {
  const view = new ChartView(el, { loadPlotly, viewport: () => viewportBeside(el) });
  const stopFollowing = follow(model, ["figure"], () => view.show(model.get("figure")));
  return () => {
    stopFollowing();
    view.dispose();
  };
}

/** The 3D view of the viewer that a node is in. */
function viewportBeside(node: HTMLElement): Viewport | undefined {
  const viewer = node.closest(".wb-viewer");
  return viewer?.querySelector<HTMLElement & { workbenchViewport?: Viewport }>(".wb-plot")?.workbenchViewport;
}

export const widgets: Record<"canvas" | "text" | "chart", (context: WidgetContext) => Cleanup> = {
  canvas,
  text,
  chart,
};
