/** When a chart may draw. plotly takes tens of milliseconds for one, which the 3D view must not wait for. */

import type { Viewport } from "../viewport";

const POLL_MS = 250;
/** While a slider is dragged the view never rests, and the chart should still follow. */
const WAIT_WHILE_CHANGING_MS = 1000;
/** A view that is off screen paints nothing. */
const LONGEST_WAIT_MS = 4000;

/** Wait a moment, and then until the view has painted its scene in full. */
export async function waitForViewport(viewport: Viewport | undefined): Promise<void> {
  const scenesBefore = viewport?.status()?.scenesDrawn ?? 0;
  for (let waitedMs = POLL_MS; waitedMs <= LONGEST_WAIT_MS; waitedMs += POLL_MS) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    const status = viewport?.status();
    const isResting = status ? status.atRest : !viewport?.isBusy;
    const keepsChanging = (status?.scenesDrawn ?? 0) > scenesBefore + 1;
    if (isResting || (keepsChanging && waitedMs >= WAIT_WHILE_CHANGING_MS)) return;
  }
}
