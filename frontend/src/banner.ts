/**
 * A line of text over the whole page, for as long as its model lives. The model is never displayed, so the
 * notebook gets no output. The other half is `workbench/view/widgets/compiling.py`.
 */

import type { ModelProxy } from "./host/models";

const STYLE = `
  position: fixed;
  bottom: 48px;
  left: 50%;
  z-index: 1000;
  padding: 8px 14px;
  transform: translateX(-50%);
  border-left: 3px solid #0072b2;
  border-radius: 4px;
  background: color-mix(in srgb, #0072b2 14%, var(--jp-layout-color1, white));
  box-shadow: 0 2px 8px rgb(0 0 0 / 30%);
  color: var(--jp-ui-font-color1, black);
  font: 13px / 1.4 var(--jp-ui-font-family, sans-serif);
  pointer-events: none;
`;

export default {
  async initialize({ model }: { model: ModelProxy }) {
    const banner = document.createElement("div");
    banner.className = "wb-banner";
    banner.role = "status";
    banner.style.cssText = STYLE;
    banner.textContent = model.get("text") as string;

    // The model may have been closed while this script was loading. A kernel that dies closes nothing.
    const own = await model.widget_manager.get_model(model.get("_own_id") as string).catch(() => null);
    if (!own?.comm_live) return;
    own.on("destroy comm_live_update", () => banner.remove());
    document.body.append(banner);
  },
};
