// Getting plotly and its figures out of the widget's state.

const ARRAYS = { float32: Float32Array, int32: Int32Array, uint8: Uint8Array };

/** plotly's script, evaluated once per page however many views and kernels there are. */
async function loadPlotly(model) {
  const script = await model.widget_manager.get_model(model.get("script").replace("IPY_MODEL_", ""));
  const loaded = (globalThis[Symbol.for("workbench.plotly")] ??= {});
  return (loaded[script.get("version")] ??= evaluate(script.get("gzipped")));
}

async function evaluate(gzipped) {
  const source = new Blob([gzipped]).stream().pipeThrough(new DecompressionStream("gzip"));
  const parts = [
    "const module = { exports: {} }, others = window.Plotly;",
    await new Response(source).blob(),
    // The script sets window.Plotly, which may belong to another extension.
    "\n;window.Plotly = others; export default module.exports;",
  ];
  const url = URL.createObjectURL(new Blob(parts, { type: "text/javascript" }));
  try {
    return (await import(url)).default;
  } finally {
    URL.revokeObjectURL(url);
  }
}

/** A fresh copy of a figure, for plotly writes into what it is given, with typed arrays for its bytes. */
function decode(value, topology) {
  if (Array.isArray(value)) return value.map((item) => decode(item, topology));
  if (value === null || typeof value !== "object") return value;
  if (!(value.dtype in ARRAYS)) {
    return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, decode(item, topology)]));
  }
  const { buffer, byteOffset, byteLength } = value.bytes ?? topology[value.key];
  // Copied because a message's buffers need not be aligned.
  const flat = new ARRAYS[value.dtype](buffer.slice(byteOffset, byteOffset + byteLength));
  const { columns } = value;
  if (!columns) return flat;
  const rows = Array.from({ length: flat.length / columns }, (_, i) => [...flat.subarray(i * columns, (i + 1) * columns)]);
  return value.dtype === "uint8" ? rows.map((row) => `rgb(${row})`) : rows;
}
