/** The current view as a PNG file, with its legend. */

/** Download the picture of the 3D view, with the legend below it, on the background of `scene`. */
export async function downloadPng(picture: Blob, scene: HTMLElement, legend: HTMLElement): Promise<void> {
  const image = await createImageBitmap(picture);
  const pixelRatio = image.width / scene.clientWidth;
  const legendHeight = legend.textContent?.trim() ? legend.scrollHeight : 0;
  const canvas = new OffscreenCanvas(image.width, image.height + Math.round(pixelRatio * legendHeight));
  const context = canvas.getContext("2d");
  if (!context) throw new Error("The browser gave no canvas.");
  context.fillStyle = getComputedStyle(scene).backgroundColor;
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(image, 0, 0);

  // From here on, the coordinates are those of the window, so each part is painted where the page has it.
  const { left, top } = legend.getBoundingClientRect();
  context.translate(0, image.height);
  context.scale(pixelRatio, pixelRatio);
  context.translate(-left, legend.scrollTop - top);
  paintRamps(context, legend);
  paintText(context, legend);
  await paintSigns(context, legend);

  const link = document.createElement("a");
  link.href = URL.createObjectURL(await canvas.convertToBlob());
  link.download = "view.png";
  link.click();
  // The browser may still be asking where to save it.
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

function paintRamps(context: OffscreenCanvasRenderingContext2D, legend: HTMLElement): void {
  for (const ramp of legend.querySelectorAll(".wb-ramp")) {
    const { x, y, width, height } = ramp.getBoundingClientRect();
    const stops = getComputedStyle(ramp).backgroundImage.match(/rgba?\([^)]*\)/g) ?? [];
    const gradient = context.createLinearGradient(x, 0, x + width, 0);
    for (const [i, color] of stops.entries()) gradient.addColorStop(i / Math.max(1, stops.length - 1), color);
    context.fillStyle = gradient;
    context.fillRect(x, y, width, height);
  }
}

/** Word by word, since the page may have wrapped a line. */
function paintText(context: OffscreenCanvasRenderingContext2D, legend: HTMLElement): void {
  const texts = document.createTreeWalker(legend, NodeFilter.SHOW_TEXT);
  const range = document.createRange();
  for (let text = texts.nextNode(); text?.parentElement; text = texts.nextNode()) {
    const style = getComputedStyle(text.parentElement);
    // A name that the page cuts short must not run into its neighbor.
    const limit = (text.parentElement.closest(".wb-scale") ?? legend).getBoundingClientRect().right;
    context.font = `${style.fontWeight} ${style.fontSize} ${style.fontFamily}`;
    context.fillStyle = style.color;
    for (const word of (text.textContent ?? "").matchAll(/\S+/g)) {
      range.setStart(text, word.index);
      range.setEnd(text, word.index + word[0].length);
      const { left, right, top } = range.getBoundingClientRect();
      const baseline = top + context.measureText(word[0]).fontBoundingBoxAscent;
      if (left < limit) context.fillText(word[0], left, baseline, Math.min(right, limit) - left);
    }
  }
}

async function paintSigns(context: OffscreenCanvasRenderingContext2D, legend: HTMLElement): Promise<void> {
  const signs = [...legend.querySelectorAll("svg")].map(async (sign) => {
    const { x, y, width, height } = sign.getBoundingClientRect();
    const image = new Image();
    image.src = `data:image/svg+xml,${encodeURIComponent(new XMLSerializer().serializeToString(sign))}`;
    await image.decode();
    context.drawImage(image, x, y, width, height);
  });
  await Promise.all(signs);
}
