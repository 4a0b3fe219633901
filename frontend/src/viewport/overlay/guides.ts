/** What lies over the picture to help read it: the cells' titles, the axes and the scale bar. */

import type { Shot } from "../shot";
import { drawAxes } from "./axes";
import { element, setText } from "./dom";

const MAX_BAR_PIXELS = 120;

export class Guides {
  readonly node = element("div", "wb-guides");
  readonly axes = element("canvas", "wb-axes");
  readonly scaleBar = element("div", "wb-scale-bar");
  readonly titles: HTMLElement[] = [];

  constructor() {
    this.scaleBar.title =
      "A length in the units of the data, at the depth of the point that the view turns about";
    this.node.append(this.axes, this.scaleBar);
    this.node.hidden = true;
  }

  show(shot: Shot): void {
    this.node.hidden = false;
    this.#showTitles(shot);
    this.axes.hidden = this.scaleBar.hidden = !shot.scene.axes;
    if (!shot.scene.axes) return;
    drawAxes(this.axes, shot);
    const pixelLength = shot.views[0].pixelSize * shot.camera.distance * shot.scene.trueRadius;
    const length = roundLength(Math.min(MAX_BAR_PIXELS * pixelLength, Number.MAX_VALUE));
    this.scaleBar.style.width = `${length / pixelLength}px`;
    setText(this.scaleBar, length >= 1e-4 && length < 1e6 ? String(length) : length.toExponential());
  }

  #showTitles({ views }: Shot): void {
    const titled = views.filter((view) => view.title !== "");
    this.node.classList.toggle("wb-titled", titled.length > 0);
    for (const spare of this.titles.splice(titled.length)) spare.remove();
    titled.forEach(({ title, rect }, index) => {
      this.titles[index] ??= this.node.appendChild(element("div", "wb-cell-title"));
      setText(this.titles[index], title);
      const place = {
        left: `${rect.left + rect.width / 2}px`,
        top: `${rect.top + rect.height}px`,
        maxWidth: `${0.9 * rect.width}px`,
      };
      Object.assign(this.titles[index].style, place);
    });
  }
}

/** The largest length up to `limit` that is 1, 2 or 5 times a power of ten. */
function roundLength(limit: number): number {
  const [digits, exponent] = limit.toExponential().split("e");
  const leading = [5, 2].find((digit) => digit <= Number(digits)) ?? 1;
  return Number(`${leading}e${exponent}`);
}
