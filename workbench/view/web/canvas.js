// Draws the figure held in a Canvas's traits with Plotly.react. Its other half is canvas.py.

const CONFIG = { displayModeBar: false, scrollZoom: true };
// A press that moves farther than this many pixels is a drag, not a click.
const CLICK_SLOP = 4;
// A browser keeps about 16 WebGL contexts and blanks the oldest. These views hold one, the oldest first.
const MOST_LIVE = 10;
const live = (globalThis[Symbol.for("workbench.live")] ??= new Set());

class View {
  #model;
  #plot = element("div", "wb-plot");
  #snapshot = element("canvas", "wb-snapshot");
  #notice = element("div", "wb-notice", "Loading the 3D view…");
  #upButton = element("button", "wb-tool wb-up");
  #texts = Object.fromEntries(["messages", "card", "legend"].map((name) => [name, element("div", `wb-${name}`)]));
  #timeline;
  #observers;
  #Plotly = null;
  #camera = null; // null stands for the figure's own
  #flight; // The number of the last flight that the kernel asked for.
  #journey = null; // The flight under way.
  #onScreen = false;
  #stale = false;
  #drawing = false;
  #hovered = null;

  constructor(model, el) {
    this.#model = model;
    this.#flight = model.get("cameras").flight;
    this.#timeline = new Timeline(model, () => this.#onScreen && !this.#drawing);
    const [picture, scene, over] = ["wb-picture", "wb-scene", "wb-over"].map((name) => element("div", name));
    picture.append(this.#snapshot, this.#plot, this.#notice, this.#toolbar());
    over.append(this.#texts.messages, this.#texts.card);
    scene.append(picture, this.#texts.legend, over);
    el.append(scene, this.#timeline.node);
    sendActions(over, model);
    this.#listenForClicks();

    for (const name of ["figure", "topology"]) model.on(`change:${name}`, () => this.#redraw());
    model.on("change:overlay", () => this.#showTexts());
    model.on("change:cameras", () => model.get("cameras").flight !== this.#flight && this.#redraw());
    model.on("change:up", () => this.#turnUpright());
    this.#showTexts();

    const visibility = new IntersectionObserver((entries) => {
      this.#onScreen = entries.at(-1).isIntersecting;
      this.#redraw();
    });
    this.#observers = [visibility, new ResizeObserver(() => this.#redraw())];
    for (const observer of this.#observers) observer.observe(picture);
    picture.addEventListener("pointerenter", () => (!this.#scene || this.#contextLost) && this.#redraw());
  }

  dispose() {
    for (const observer of this.#observers) observer.disconnect();
    this.#timeline.dispose();
    this.#onScreen = false;
    this.release({ keepPicture: false });
  }

  /** Give up the WebGL context, and leave a picture of the view in its place. */
  release({ keepPicture = true } = {}) {
    live.delete(this);
    const glplot = this.#scene?.glplot;
    if (glplot) this.#camera = this.#journey?.to ?? this.#scene.getCamera();
    if (glplot && keepPicture && !this.#contextLost) {
      glplot.redraw();
      Object.assign(this.#snapshot, { width: glplot.canvas.width, height: glplot.canvas.height });
      this.#snapshot.getContext("2d").drawImage(glplot.canvas, 0, 0);
    }
    this.#Plotly?.purge(this.#plot);
    this.#hovered = this.#journey = null;
    glplot?.gl.getExtension("WEBGL_lose_context")?.loseContext();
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
        if (!this.#onScreen || this.#contextLost) this.release();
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
      this.release({ keepPicture: false });
      return this.#say("There is no finite vertex to draw.");
    }
    const { flight, closeUp } = this.#model.get("cameras");
    const fresh = !this.#scene?.glplot;
    // plotly records the camera only when a drag ends, so the live one is carried over by hand.
    if (!fresh) this.#camera = this.#scene.getCamera();
    const moved = flight !== this.#flight;
    if (!this.#camera || (fresh && moved)) this.#camera = this.#fitted(closeUp);
    this.#flight = flight;
    Object.assign(layout.scene, { camera: this.#camera, dragmode: this.#model.get("up") === "z" ? "turntable" : "orbit" });
    Object.assign(layout, { width, height, paper_bgcolor: "rgba(0,0,0,0)" });

    live.delete(this);
    for (const oldest of [...live].slice(0, 1 - MOST_LIVE)) oldest.release();
    live.add(this);
    await this.#Plotly.react(this.#plot, data, layout, CONFIG);
    if (!live.has(this)) return;
    if (!this.#scene?.glplot) return this.#say("The 3D view needs WebGL, which this browser has turned off.");
    raiseMarks(this.#scene.glplot);
    if (fresh) {
      // plotly sets the drag mode again at every update, which deafens the camera for half a second.
      this.#scene.updateFx = () => {};
      for (const event of ["plotly_hover", "plotly_click"]) {
        this.#plot.on(event, ({ points }) => (this.#hovered = points[0]));
      }
      this.#plot.on("plotly_unhover", () => (this.#hovered = null));
    }
    this.#say("");
    if (moved && !fresh) this.#flyTo(this.#fitted(closeUp));
  }

  /** A camera, or else the first viewpoint, for a view of this shape. */
  #fitted(camera) {
    const home = this.#model.get("cameras").homes[this.#model.get("up")];
    return fitted(camera ?? home, this.#plot.clientWidth / this.#plot.clientHeight);
  }

  async #flyTo(to) {
    if (!this.#scene?.glplot) return;
    const journey = (this.#journey = { to });
    await fly(this.#scene.getCamera(), to, ({ eye, center, up }) => {
      if (this.#journey === journey) this.#scene.camera.lookAt(...[eye, center, up].map(asVector));
      return this.#journey === journey;
    });
    if (this.#journey === journey) this.#journey = null;
  }

  #turnUpright() {
    this.release();
    this.#camera = this.#fitted();
    this.#showTexts();
    this.#redraw();
  }

  #say(text) {
    this.#notice.textContent = text;
    this.#snapshot.width = 0;
  }

  #showTexts() {
    for (const [name, node] of Object.entries(this.#texts)) showHtml(node, this.#model.get("overlay")[name]);
    this.#upButton.textContent = `${this.#model.get("up")} up`;
  }

  #toolbar() {
    const reset = element("button", "wb-tool", "Reset view");
    reset.onclick = () => this.#flyTo(this.#fitted());
    this.#upButton.title = "Switch the axis that points up";
    this.#upButton.onclick = () => {
      this.#model.set("up", this.#model.get("up") === "z" ? "y" : "z");
      this.#model.save_changes();
    };
    const toolbar = element("div", "wb-toolbar");
    toolbar.append(this.#upButton, reset);
    return toolbar;
  }

  /** plotly_click misses a quick click and fires as a drag begins, so clicks are told from drags here. */
  #listenForClicks() {
    let press = null;
    this.#plot.addEventListener("pointerdown", (event) => ([press, this.#journey] = [event, null]), true);
    this.#plot.addEventListener("pointerup", async ({ clientX, clientY, button, shiftKey }) => {
      const still = press && Math.hypot(clientX - press.clientX, clientY - press.clientY) <= CLICK_SLOP;
      press = null;
      if (!still || button !== 0) return;
      // plotly finds what is under the pointer as it draws its next frame.
      await nextFrame();
      await nextFrame();
      const { data, pointNumber } = this.#hovered ?? {};
      const face = data?.faceIds?.[this.#scene.glplot.selection.data?.cellId];
      if (shiftKey && face !== undefined) this.#model.send(["select", "face", face]);
      else if (data) this.#model.send(["select", data.meta.element, data.customdata[pointNumber]]);
    });
    // The right button pans; JupyterLab would open its menu over the view.
    this.#plot.addEventListener("contextmenu", (event) => {
      event.preventDefault();
      event.stopPropagation();
    });
  }
}

function render({ model, el }) {
  const view = new View(model, el);
  return () => view.dispose();
}

export default { render };
