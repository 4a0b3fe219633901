// plotly has no depth bias, so a mark on a surface is half buried in it, and one behind is lost.

// How much nearer a trace is drawn, by its `meta.lift`: surfaces, patches on them, lines, dots, larger marks.
const LIFTS = [1, 1.001, 1.003, 1.012, 1.02];
// The distance of the camera that figure.py places the light for.
const LIT_FROM = 2.8;

/**
 * Draw marks a little nearer along the line of sight, which leaves their place on screen true, and show those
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
      if (!meta().lift) return camera;
      const projection = Array.from(camera.projection);
      projection[14] *= LIFTS[meta().lift];
      return { ...camera, projection };
    };
    const { draw, drawPick } = object;
    object.draw = (camera) => {
      // The light stands beside the camera. Unless it closes in with the camera, it only grazes a close-up.
      const light = object._trace?.data.lightposition;
      if (light) object.lightPosition = [light.x, light.y, 0].map((x) => (x * glplot.camera.distance) / LIT_FROM);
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
