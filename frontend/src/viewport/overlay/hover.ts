/** The label beside the pointer that names the element under it. */

import type { Vector2 } from "three";

import type { Pick } from "../../protocol";
import type { Shot } from "../shot";
import { element, setText } from "./dom";

const GAP = "12px";

export class HoverLabel {
  readonly node = element("div", "wb-hover");

  constructor() {
    this.hide();
  }

  show(pick: Pick | null, { x, y }: Vector2, { scene, width }: Shot): void {
    this.node.hidden = !pick;
    if (!pick) return;
    const index = Array.isArray(pick.index) ? `(${pick.index.join(", ")})` : pick.index;
    const isAmbiguous = scene.cells.some((cell) => cell.structures.length > 1) && pick.structure !== "";
    setText(this.node, `${isAmbiguous ? `${pick.structure}: ` : ""}${pick.element} ${index}`);
    // It keeps to the side of the pointer that has room.
    const across = x < 0.7 * width ? `${x}px + ${GAP}` : `${x}px - ${GAP} - 100%`;
    const down = y < 40 ? `${y}px + ${GAP}` : `${y}px - ${GAP} - 100%`;
    this.node.style.transform = `translate(calc(${across}), calc(${down}))`;
  }

  hide(): void {
    this.node.hidden = true;
  }
}
