/** A viewport's picture and guides as a PNG file. */

import type { Guides } from "./guides";

export function toPng(host: HTMLElement, picture: HTMLCanvasElement, guides: Guides): Promise<Blob> {
  const frame = host.getBoundingClientRect();
  const canvas = document.createElement("canvas");
  canvas.width = picture.width;
  canvas.height = picture.height;
  const context = canvas.getContext("2d");
  if (!context) throw new Error("The browser has no canvas left to draw the picture on.");

  for (const color of backgroundsBehind(host)) {
    context.fillStyle = color;
    context.fillRect(0, 0, canvas.width, canvas.height);
  }
  context.drawImage(picture, 0, 0);

  // From here on, coordinates are the page's.
  context.scale(canvas.width / frame.width, canvas.height / frame.height);
  context.translate(-frame.left, -frame.top);
  for (const title of guides.titles) drawText(context, title);
  if (!guides.axes.hidden) {
    const axes = guides.axes.getBoundingClientRect();
    context.drawImage(guides.axes, axes.left, axes.top, axes.width, axes.height);
    drawText(context, guides.scaleBar);
    const bar = guides.scaleBar.getBoundingClientRect();
    context.fillRect(bar.left, bar.bottom - 2, bar.width, 2);
  }

  return new Promise((resolve, reject) => {
    canvas.toBlob((blob) => (blob ? resolve(blob) : reject(new Error("The picture could not be encoded."))));
  });
}

/** The background colors of a node and its ancestors, from the bottom up. Any of them may be translucent. */
function backgroundsBehind(node: Element | null): string[] {
  return node
    ? [...backgroundsBehind(node.parentElement), getComputedStyle(node).backgroundColor]
    : ["white"];
}

function drawText(context: CanvasRenderingContext2D, node: HTMLElement): void {
  const { left, top, width, height } = node.getBoundingClientRect();
  const { color, fontWeight, fontSize, fontFamily } = getComputedStyle(node);
  context.font = `${fontWeight} ${fontSize} ${fontFamily}`;
  context.fillStyle = color;
  context.textAlign = "center";
  context.textBaseline = "middle";
  context.fillText(node.textContent ?? "", left + width / 2, top + height / 2, width);
}
