/**
 * After a reload, JupyterLab gives each output two seconds to find its widget. If restoring the widgets ends
 * just then, as it can on a busy machine, the output says "model not found" for good. This asks it again.
 */

import type { WidgetManager } from "./models";

const WIDGET_VIEW = "application/vnd.jupyter.widget-view+json";
const PATIENCE_MS = 2500;
const POLL_MS = 200;

interface Output {
  data: { [WIDGET_VIEW]?: { model_id: string } };
  setData(changes: object): void;
}

interface Cell {
  outputs?: { length: number; get(index: number): Output };
}

/** JupyterLab's manager, which is the only one to have a notebook's context. */
interface LabManager extends WidgetManager {
  context: { model: { cells: Iterable<Cell> } | null };
  restoredStatus: boolean;
  isDisposed: boolean;
  has_model(id: string): boolean;
}

// Each widget has its own copy of this module, so what they share is kept on the window.
const WATCHED = Symbol.for("workbench.managers");
const page = globalThis as { [WATCHED]?: WeakSet<WidgetManager> };

const pause = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));

/** Does nothing outside JupyterLab, or if another widget of the same notebook has asked already. */
export function renderAgainAfterReload(manager: WidgetManager): void {
  page[WATCHED] ??= new WeakSet();
  if (!isLabManager(manager) || page[WATCHED].has(manager)) return;
  page[WATCHED].add(manager);
  renderAgain(manager).catch(console.warn);
}

function isLabManager(manager: WidgetManager): manager is LabManager {
  return "context" in manager && "restoredStatus" in manager && "has_model" in manager;
}

async function renderAgain(manager: LabManager): Promise<void> {
  while (!manager.restoredStatus && !manager.isDisposed) await pause(POLL_MS);
  await pause(PATIENCE_MS);
  for (const { outputs } of manager.context.model?.cells ?? []) {
    for (let index = 0; outputs && index < outputs.length; index++) {
      const output = outputs.get(index);
      if (await isViewerWithoutView(manager, output)) output.setData({});
    }
  }
}

async function isViewerWithoutView(manager: LabManager, output: Output): Promise<boolean> {
  const id = output.data[WIDGET_VIEW]?.model_id;
  if (!id || !manager.has_model(id)) return false;
  const widget = await manager.get_model(id);
  const classes = widget.get("_dom_classes") as string[] | undefined;
  return Boolean(classes?.includes("wb-viewer")) && Object.keys(widget.views).length === 0;
}
