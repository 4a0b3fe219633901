// After a reload, JupyterLab gives each output two seconds to find its widget. If restoring the widgets ends
// just then, as it can on a busy machine, the output says "model not found" for good. This asks it again.

const VIEW = "application/vnd.jupyter.widget-view+json";
const PATIENCE_MS = 2500;

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

async function renderAgain(manager) {
  while (!manager.restoredStatus && !manager.isDisposed) await pause(200);
  await pause(PATIENCE_MS);
  for (const { outputs } of manager.context.model?.cells ?? []) {
    for (let i = 0; i < (outputs?.length ?? 0); i++) {
      const output = outputs.get(i);
      const id = output.data[VIEW]?.model_id;
      const widget = id && manager.has_model(id) && (await manager.get_model(id));
      const ours = widget && widget.get("_dom_classes")?.includes("wb-viewer");
      if (ours && !Object.keys(widget.views).length) output.setData({});
    }
  }
}

export default {
  initialize({ model }) {
    // Only JupyterLab's manager has a notebook's context.
    if (model.widget_manager.context?.model) renderAgain(model.widget_manager).catch(console.warn);
  },
};
