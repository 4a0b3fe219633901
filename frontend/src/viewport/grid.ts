/** Lays out the cells of a grid. */

import { FITTED_ASPECT } from "../protocol";

/** In CSS pixels, from the top left of the viewport. */
export interface Rect {
  left: number;
  top: number;
  width: number;
  height: number;
}

/** Equal cells, row by row, in as many columns as draws their contents largest. */
export function gridCells(count: number, width: number, height: number): Rect[] {
  const fittedHeight = (columns: number) =>
    Math.min(width / columns / FITTED_ASPECT, height / Math.ceil(count / columns));
  let columns = 1;
  for (let other = 2; other <= count; other++) {
    if (fittedHeight(other) >= fittedHeight(columns)) columns = other;
  }
  const size = { width: width / columns, height: height / Math.ceil(count / columns) };
  return Array.from({ length: count }, (_, cell) => ({
    left: (cell % columns) * size.width,
    top: Math.floor(cell / columns) * size.height,
    ...size,
  }));
}
