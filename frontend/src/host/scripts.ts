/** Evaluates the scripts that the kernel has sent, once on a page however many widgets and kernels it has. */

import type { WidgetModel } from "./models";

// Each widget has its own copy of this module, so what they share is kept on the window.
const LOADED = Symbol.for("workbench.scripts");
const page = globalThis as { [LOADED]?: Record<string, Promise<unknown>> };

/** The exports of the gzipped module in a trait of the bundle. */
export function loadScript<Exports>(bundle: WidgetModel, trait: string): Promise<Exports> {
  page[LOADED] ??= {};
  const loaded = page[LOADED];
  const key = `${trait} ${bundle.get("digest")}`;
  loaded[key] ??= evaluate(bundle.get(trait) as BlobPart);
  return loaded[key] as Promise<Exports>;
}

async function evaluate(gzipped: BlobPart): Promise<unknown> {
  const stream = new Blob([gzipped]).stream().pipeThrough(new DecompressionStream("gzip"));
  const source = await new Response(stream).blob();
  const url = URL.createObjectURL(new Blob([source], { type: "text/javascript" }));
  try {
    return await import(url);
  } finally {
    URL.revokeObjectURL(url);
  }
}
