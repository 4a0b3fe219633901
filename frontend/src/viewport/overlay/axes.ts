/** The small triad that shows where the x, y and z axes point. */

import { axesOf } from "../camera/orbit";
import type { Shot } from "../shot";

const SIZE = 64;
const ARM = 19;
const LABEL_AT = 26;
const COLORS = { x: "#d9594c", y: "#3a9e62", z: "#4585d6" };

export function drawAxes(canvas: HTMLCanvasElement, { camera, up }: Shot): void {
  const context = canvas.getContext("2d");
  if (!context) return;
  canvas.width = canvas.height = Math.round(SIZE * devicePixelRatio);
  context.scale(canvas.width / SIZE, canvas.height / SIZE);
  context.translate(SIZE / 2, SIZE / 2);
  context.font = "600 10px system-ui, sans-serif";
  context.textAlign = "center";
  context.textBaseline = "middle";
  context.lineCap = "round";
  context.lineWidth = 1.75;

  const axes = axesOf(camera, up);
  const farthestFirst = (["x", "y", "z"] as const).slice().sort((a, b) => axes.back[a] - axes.back[b]);
  for (const name of farthestFirst) {
    const across = axes.right[name];
    const down = -axes.up[name];
    context.strokeStyle = context.fillStyle = COLORS[name];
    context.beginPath();
    context.moveTo(0, 0);
    context.lineTo(ARM * across, ARM * down);
    context.stroke();
    // The label stands clear of the tip, however foreshortened the arm is.
    const reach = ARM + (LABEL_AT - ARM) / Math.max(Math.hypot(across, down), 0.01);
    context.fillText(name, reach * across, reach * down);
  }
}
