// Notes when any viewer draws. It never polls, which would cost time.
(() => {
  const LARGE_UPLOAD_BYTES = 1e6;
  const LARGE_DRAW_VERTICES = 1e6;
  const QUIET_MS = 700;
  const twoFrames = async () => {
    for (let frame = 0; frame < 2; frame++) await new Promise(requestAnimationFrame);
  };
  const status = () => document.querySelector(".wb-plot")?.workbenchViewport?.status();

  let hasNewData = false;
  let scenesDrawn = 0;
  let lastDraw = 0;
  let onFirst = () => {};
  let onWhole = () => {};

  function after(prototype, name, observe) {
    const original = prototype[name];
    prototype[name] = function (...parameters) {
      const result = original.apply(this, parameters);
      observe(...parameters);
      return result;
    };
  }

  // A peer shows new data with its first large draw after a large upload.
  function noteUpload(...parameters) {
    hasNewData ||= parameters.some((data) => data?.byteLength >= LARGE_UPLOAD_BYTES);
  }
  function noteDraw(count) {
    lastDraw = performance.now();
    if (!hasNewData || count < LARGE_DRAW_VERTICES || document.querySelector(".wb-plot")) return;
    hasNewData = false;
    onFirst();
    onWhole();
  }
  for (const { prototype } of [WebGLRenderingContext, WebGL2RenderingContext]) {
    after(prototype, "bufferData", noteUpload);
    after(prototype, "bufferSubData", noteUpload);
    after(prototype, "drawElements", (_mode, count) => noteDraw(count));
    after(prototype, "drawArrays", (_mode, _first, count) => noteDraw(count));
  }

  // Our viewport copies each finished frame to its own canvas.
  after(CanvasRenderingContext2D.prototype, "drawImage", () =>
    queueMicrotask(() => {
      const now = status();
      if (!now) return;
      if (now.scenesDrawn !== scenesDrawn) onFirst();
      scenesDrawn = now.scenesDrawn;
      if (now.atRest) onWhole();
    }),
  );

  /** Start to watch for the next picture. `timing` gives when it came and when it was whole, once all is quiet. */
  window.watch = () => {
    let start = performance.now();
    document.addEventListener("keydown", () => (start = performance.now()), { once: true, capture: true });
    const onScreen = (event) => event.then(twoFrames).then(() => performance.now() - start);
    const first = onScreen(new Promise((resolve) => (onFirst = resolve)));
    const whole = onScreen(new Promise((resolve) => (onWhole = resolve)));
    window.firstPicture = first;
    window.timing = Promise.all([first, whole]).then(async (times) => {
      do await new Promise((resolve) => setTimeout(resolve, QUIET_MS));
      while (performance.now() - lastDraw < QUIET_MS);
      return times;
    });
  };
})();
