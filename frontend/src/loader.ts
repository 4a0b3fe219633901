/**
 * The small script that each of our widgets carries. It takes the large ones from a model that all of them
 * share, and evaluates each once on a page. The other half is `workbench/view/widgets/bundle.py`.
 */

import { type ModelProxy, referencedModel } from "./host/models";
import { followClasses, followRelay } from "./host/relay";
import { renderAgainAfterReload } from "./host/reload";
import { loadScript } from "./host/scripts";

type Widgets = typeof import("./widgets").widgets;
type Context = Parameters<Widgets[keyof Widgets]>[0];

export default {
  async initialize({ model }: { model: ModelProxy }) {
    renderAgainAfterReload(model.widget_manager);
    await followRelay(model);
  },

  async render({ model, el }: { model: ModelProxy & Context["model"]; el: HTMLElement }) {
    followClasses(model, el);
    const bundle = await referencedModel(model, "_bundle");
    const { widgets } = await loadScript<typeof import("./widgets")>(bundle, "widgets_script");
    const loadPlotly = async () =>
      (await loadScript<typeof import("./plotly")>(bundle, "plotly_script")).default;
    return widgets[model.get("_kind") as keyof Widgets]({ model, el, loadPlotly });
  },
};
