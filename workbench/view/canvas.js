// Draws the figure held in a Canvas's traits with Plotly.react. Its other half is canvas.py.

const CONFIG = { displayModeBar: false, scrollZoom: true };
const ARRAYS = { float32: Float32Array, int32: Int32Array };
// A press that moves farther than this many pixels is a drag, not a click.
const CLICK_SLOP = 4;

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
  if (value.dtype in ARRAYS) {
    const { buffer, byteOffset, byteLength } = value.bytes ?? topology[value.key];
    // Copied because a message's buffers need not be aligned.
    return new ARRAYS[value.dtype](buffer.slice(byteOffset, byteOffset + byteLength));
  }
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, decode(item, topology)]));
}

/**
 * plotly has no depth bias, so a mark on a surface is half buried in it, and one behind is lost. This draws
 * marks a little nearer along the line of sight, which leaves their place on screen true, and shows those
 * tagged `xray` faintly where they are hidden.
 */
function raiseMarks(glplot) {
  const { gl } = glplot;
  const fresh = glplot.objects.filter((object) => !object.raised);
  for (const object of fresh) {
    object.raised = true;
    // Looked up at every frame, since plotly reuses an object for whichever trace comes to its position.
    const meta = () => object._trace?.data.meta ?? {};
    const nearer = (camera) => {
      if (!meta().raised) return camera;
      const projection = Array.from(camera.projection);
      projection[14] *= meta().element ? 1.02 : 1.003;
      return { ...camera, projection };
    };
    const { draw, drawPick } = object;
    object.draw = (camera) => {
      if (meta().xray) whereHidden(gl, () => draw.call(object, nearer(camera)));
      draw.call(object, nearer(camera));
    };
    // Lines are left out of picking, or they would swallow clicks on the surface below.
    object.drawPick = (camera) => meta().element && drawPick.call(object, nearer(camera));
  }
  if (fresh.length) glplot.redraw();
}

function whereHidden(gl, draw) {
  gl.depthFunc(gl.GREATER);
  gl.depthMask(false);
  gl.enable(gl.BLEND);
  gl.blendColor(0, 0, 0, 0.22);
  gl.blendFunc(gl.CONSTANT_ALPHA, gl.ONE_MINUS_CONSTANT_ALPHA);
  draw();
  gl.disable(gl.BLEND);
  gl.depthMask(true);
  gl.depthFunc(gl.LEQUAL);
}

function element(tag, className, textContent = "") {
  return Object.assign(document.createElement(tag), { className, textContent });
}

const nextFrame = () => new Promise(requestAnimationFrame);

class View {
  #model;
  #plot = element("div", "wb-plot");
  #notice = element("div", "wb-notice", "Loading the 3D view…");
  #observers;
  #camera = null; // null stands for the figure's own
  #yUp = false;
  #onScreen = false;
  #stale = false;
  #drawing = false;
  #hovered = null;
  #Plotly = null;

  constructor(model, el) {
    this.#model = model;
    el.append(this.#plot, this.#notice, this.#toolbar());
    this.#listenForClicks();
    model.on("change:figure", () => this.#redraw());
    model.on("change:topology", () => this.#redraw());

    // A browser keeps about 16 WebGL contexts and blanks the oldest, so only views on screen hold one.
    const visibility = new IntersectionObserver((entries) => {
      this.#onScreen = entries.at(-1).isIntersecting;
      this.#redraw();
    });
    this.#observers = [visibility, new ResizeObserver(() => this.#redraw())];
    for (const observer of this.#observers) observer.observe(el);
    el.addEventListener("pointerenter", () => this.#contextLost && this.#redraw());
  }

  dispose() {
    for (const observer of this.#observers) observer.disconnect();
    this.#onScreen = false;
    this.#redraw();
  }

  get #scene() {
    return this.#plot._fullLayout?.scene?._scene;
  }

  get #contextLost() {
    return this.#scene?.glplot?.gl.isContextLost();
  }

  /** Bring the picture up to date. Changes that arrive during a draw are merged into one more. */
  async #redraw() {
    this.#stale = true;
    if (this.#drawing) return;
    this.#drawing = true;
    try {
      this.#Plotly ??= await loadPlotly(this.#model);
      while (this.#stale) {
        await nextFrame();
        this.#stale = false;
        if (!this.#onScreen || this.#contextLost) this.#release();
        if (this.#onScreen) await this.#draw();
      }
    } catch (error) {
      this.#say(`The 3D view failed: ${error.message ?? error}`);
      console.error(error);
    } finally {
      this.#drawing = false;
    }
  }

  async #draw() {
    const { clientWidth: width, clientHeight: height } = this.#plot;
    const { data, layout } = decode(this.#model.get("figure"), this.#model.get("topology"));
    if (!data?.length) {
      this.#release();
      return this.#say("There is no finite vertex to draw.");
    }
    // plotly records the camera only when a drag ends, so the live one is carried over by hand.
    this.#rememberCamera();
    layout.scene.camera = this.#camera ?? this.#firstCamera(layout.scene.camera.eye, width / height);
    layout.scene.dragmode = this.#yUp ? "orbit" : "turntable";
    Object.assign(layout, { width, height, paper_bgcolor: "rgba(0,0,0,0)" });

    const fresh = !this.#scene;
    await this.#Plotly.react(this.#plot, data, layout, CONFIG);
    if (!this.#scene?.glplot) return this.#say("The 3D view needs WebGL, which this browser has turned off.");
    raiseMarks(this.#scene.glplot);
    if (fresh) {
      for (const event of ["plotly_hover", "plotly_click"]) {
        this.#plot.on(event, ({ points }) => (this.#hovered = points[0]));
      }
      this.#plot.on("plotly_unhover", () => (this.#hovered = null));
    }
    this.#say("");
  }

  #firstCamera(eye, aspect) {
    // The figure's camera fits the mesh to the height, with z up. Other views need more room.
    const back = Math.max(1, 1 / aspect) * (this.#yUp ? 1.1 : 1);
    const [x, y, z] = [eye.x * back, eye.y * back, eye.z * back];
    return this.#yUp ? { eye: { x, y: z, z: -y }, up: { x: 0, y: 1, z: 0 } } : { eye: { x, y, z } };
  }

  #rememberCamera() {
    if (this.#scene?.glplot) this.#camera = this.#scene.getCamera();
  }

  #release() {
    this.#rememberCamera();
    const gl = this.#scene?.glplot?.gl;
    this.#Plotly?.purge(this.#plot);
    this.#hovered = null;
    gl?.getExtension("WEBGL_lose_context")?.loseContext();
  }

  #say(text) {
    this.#notice.textContent = text;
  }

  #toolbar() {
    const up = element("button", "wb-tool", "z up");
    const reset = element("button", "wb-tool", "Reset view");
    up.title = "Switch the axis that points up";
    const startOver = () => {
      this.#release();
      this.#camera = null;
      this.#redraw();
    };
    reset.onclick = startOver;
    up.onclick = () => {
      this.#yUp = !this.#yUp;
      up.textContent = this.#yUp ? "y up" : "z up";
      startOver();
    };
    const toolbar = element("div", "wb-toolbar");
    toolbar.append(up, reset);
    return toolbar;
  }

  /** plotly_click misses a quick click and fires as a drag begins, so clicks are told from drags here. */
  #listenForClicks() {
    let press = null;
    this.#plot.addEventListener("pointerdown", (event) => (press = event), true);
    this.#plot.addEventListener("pointerup", async ({ clientX, clientY, button }) => {
      const still = press && Math.hypot(clientX - press.clientX, clientY - press.clientY) <= CLICK_SLOP;
      press = null;
      if (!still || button !== 0) return;
      // plotly finds what is under the pointer as it draws its next frame.
      await nextFrame();
      await nextFrame();
      const { data, pointNumber } = this.#hovered ?? {};
      if (data?.meta.element === "vertex") this.#model.send({ vertex: data.customdata[pointNumber] });
    });
    // The right button pans; JupyterLab would open its menu over the view.
    this.#plot.addEventListener("contextmenu", (event) => {
      event.preventDefault();
      event.stopPropagation();
    });
  }
}

export default {
  render({ model, el }) {
    const view = new View(model, el);
    return () => view.dispose();
  },
};
