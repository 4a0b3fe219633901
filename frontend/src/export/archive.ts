/** What an exported page holds. `workbench/view/render/page.py` writes it. */

import { ARRAY_CONSTRUCTORS } from "../page/arrays";
import type { HtmlPlace } from "../page/canvas";
import type { MaybeFigure, PlotlyLibrary } from "../page/chart";
import type { ButtonAction } from "../page/html";
import type { SceneSpec } from "../protocol";

const CONSTRUCTORS = { ...ARRAY_CONSTRUCTORS, int64: BigInt64Array, uint64: BigUint64Array };

export type Numbers = InstanceType<(typeof CONSTRUCTORS)[keyof typeof CONSTRUCTORS]>;

/** The number of an entry, which is some compressed bytes in an element of the page. */
export type Entry = number;

/** Its entry holds all the first bytes of its numbers, then all the second, and so on. */
export interface StoredArray {
  entry: Entry;
  dtype: keyof typeof CONSTRUCTORS;
}

export interface Column {
  label: string;
  values: StoredArray;
  /** How many values each row has. */
  width: number;
  digits: number;
  isBoolean: boolean;
}

export interface Table {
  structure: string;
  element: "vertex" | "face";
  /** The user's index of each row. */
  ids: StoredArray;
  columns: Column[];
}

export interface Frame {
  scene: SceneSpec;
  /** By their ids in the scene. */
  arrays: Record<string, StoredArray>;
  html: Partial<Record<HtmlPlace | "header" | "panel" | "summary" | "code", string>>;
  chart: MaybeFigure;
  tables: Table[];
  timeline: Entry | null;
  position: number;
}

export interface HighlightStyle {
  color: string;
  size: number;
  outline: string;
  edgeColor: string;
}

export interface Index {
  /** The first is shown on opening. */
  frames: { action: ButtonAction; entry: Entry }[];
  plotly: Entry | null;
  highlight: HighlightStyle;
}

async function readBytes(entry: Entry | "index"): Promise<Uint8Array<ArrayBuffer>> {
  const text = atob(document.getElementById(`wb-entry-${entry}`)?.textContent ?? "");
  const packed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

export async function readJson<T>(entry: Entry | "index"): Promise<T> {
  return JSON.parse(new TextDecoder().decode(await readBytes(entry)));
}

export async function readArray({ entry, dtype }: StoredArray): Promise<Numbers> {
  const planes = await readBytes(entry);
  const size = CONSTRUCTORS[dtype].BYTES_PER_ELEMENT;
  const count = planes.length / size;
  const bytes = new Uint8Array(planes.length);
  for (let plane = 0; plane < size; plane++) {
    for (let i = 0; i < count; i++) bytes[i * size + plane] = planes[plane * count + i] ?? 0;
  }
  return new CONSTRUCTORS[dtype](bytes.buffer);
}

export async function readPlotly(entry: Entry): Promise<PlotlyLibrary> {
  const url = URL.createObjectURL(new Blob([await readBytes(entry)], { type: "text/javascript" }));
  try {
    return (await import(url)).default;
  } finally {
    URL.revokeObjectURL(url);
  }
}

/** Unpacks each array once, for as long as it is kept. */
export class ArrayCache {
  readonly #arrays = new Map<string, Promise<Numbers>>();

  get(stored: StoredArray): Promise<Numbers> {
    const array = this.#arrays.get(keyOf(stored)) ?? readArray(stored);
    this.#arrays.set(keyOf(stored), array);
    return array;
  }

  /** Forget all but the arrays of a frame. */
  keepOnly(frame: Frame): void {
    const inTables = frame.tables.flatMap((table) => [
      table.ids,
      ...table.columns.map(({ values }) => values),
    ]);
    const kept = new Set([...Object.values(frame.arrays), ...inTables].map(keyOf));
    for (const key of this.#arrays.keys()) {
      if (!kept.has(key)) this.#arrays.delete(key);
    }
  }
}

/** Arrays of two types can have the same bytes, and so the same entry. */
function keyOf({ entry, dtype }: StoredArray): string {
  return `${entry} ${dtype}`;
}
