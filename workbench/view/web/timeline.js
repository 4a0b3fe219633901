// The controls of a replay. They set the model's `position`, an index into the kept steps.

const FRAME_MS = 90;
const ICONS = { play: "M3 1.5v11l9.5-5.5z", pause: "M2.5 2h3.2v10H2.5zM8.3 2h3.2v10H8.3z" };

class Timeline {
  node = element("div", "wb-timeline");
  #model;
  #timer;
  #play = element("button", "wb-play");
  #status = element("div", "wb-status");
  #jump = element("button", "wb-tool wb-jump", "First bad step");
  #curves = element("div", "wb-curves");
  #slider = Object.assign(element("input", "wb-scrubber"), { type: "range", ariaLabel: "Step" });

  /** `isReady` tells whether the view can take another frame, so that playing never outruns the drawing. */
  constructor(model, isReady) {
    this.#model = model;
    const bar = element("div", "wb-transport");
    bar.append(this.#play, this.#status, this.#jump);
    this.node.append(bar, this.#curves, this.#slider);

    this.#play.onclick = () => {
      const playing = !model.get("playing");
      this.#set({ playing, position: playing && this.#atEnd ? 0 : model.get("position") });
    };
    this.#jump.onclick = () => this.#seek(model.get("timeline").bad);
    // The slider runs over step numbers, as the curves do, but only the kept steps can be shown.
    this.#slider.oninput = () => {
      const gaps = this.#steps.map((step) => Math.abs(step - this.#slider.valueAsNumber));
      this.#seek(gaps.indexOf(gaps.reduce((a, b) => Math.min(a, b))));
    };
    this.#slider.onkeydown = (event) => {
      const by = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1 }[event.key];
      if (!by) return;
      event.preventDefault();
      event.stopPropagation();
      this.#seek(Math.max(0, Math.min(model.get("position") + by, this.#steps.length - 1)));
    };
    this.#timer = setInterval(() => {
      const position = model.get("position");
      if (!model.get("playing") || model.get("overlay").position !== position || !isReady()) return;
      this.#set(this.#atEnd ? { playing: false } : { position: position + 1 });
    }, FRAME_MS);
    for (const name of ["timeline", "position", "playing", "overlay"]) model.on(`change:${name}`, () => this.#show());
    this.#show();
  }

  dispose() {
    clearInterval(this.#timer);
  }

  get #steps() {
    return this.#model.get("timeline").steps ?? [];
  }

  get #atEnd() {
    return this.#model.get("position") >= this.#steps.length - 1;
  }

  #seek(position) {
    this.#set({ position, playing: false });
    this.#show();
  }

  #set(state) {
    for (const [name, value] of Object.entries(state)) this.#model.set(name, value);
    this.#model.save_changes();
  }

  #show() {
    const steps = this.#steps;
    this.node.hidden = !steps.length;
    const { bad = null, curves } = this.#model.get("timeline");
    const action = this.#model.get("playing") ? "pause" : "play";
    showHtml(this.#play, `<svg viewBox="0 0 14 14"><path d="${ICONS[action]}"/></svg>`);
    this.#play.ariaLabel = this.#play.title = action === "play" ? "Play" : "Pause";
    this.#jump.hidden = bad === null;
    showHtml(this.#status, this.#model.get("overlay").status);
    showHtml(this.#curves, curves);
    const [min, max, value] = [steps[0], steps.at(-1), steps[this.#model.get("position")]];
    Object.assign(this.#slider, { min, max, value });
    this.node.style.setProperty("--wb-cursor", `${(100 * (value - min)) / (max - min || 1)}%`);
  }
}
