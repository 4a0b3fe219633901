// Moving between cameras, which are plotly's: {eye, center, up}, each {x, y, z}.

const FLIGHT_MS = 650;

const asVector = ({ x, y, z }) => [x, y, z];
const asPoint = ([x, y, z]) => ({ x, y, z });
const mix = (from, to, share) => from + (to - from) * share;

/** Where a camera stands around its center. `order` lists the axes with the upright one last. */
function bearing({ eye, center }, order) {
  const [a, b, up] = order.map((axis) => eye[axis] - center[axis]);
  const distance = Math.hypot(a, b, up);
  return { distance, turn: Math.atan2(b, a), rise: Math.asin(up / distance) };
}

/** The camera a share of the way from one to another. It swings round the mesh rather than through it. */
function between(from, to, share) {
  const order = to.up.y === 1 ? ["z", "x", "y"] : ["x", "y", "z"];
  const [start, end] = [from, to].map((camera) => bearing(camera, order));
  const swing = Math.atan2(Math.sin(end.turn - start.turn), Math.cos(end.turn - start.turn));
  const [first, last] = [from, to].map(({ center }) => asVector(center));
  const trip = Math.hypot(...first.map((x, i) => last[i] - x));
  const distance = mix(start.distance, end.distance, share) + 0.6 * trip * Math.sin(Math.PI * share);
  const [turn, rise] = [start.turn + swing * share, mix(start.rise, end.rise, share)];
  const offset = [Math.cos(turn) * Math.cos(rise), Math.sin(turn) * Math.cos(rise), Math.sin(rise)];
  const center = asPoint(first.map((x, i) => mix(x, last[i], share)));
  const eye = Object.fromEntries(order.map((axis, i) => [axis, center[axis] + distance * offset[i]]));
  return { eye, center, up: to.up };
}

/** Call `look` with a camera at each frame, until it arrives or `look` returns false. */
async function fly(from, to, look) {
  const duration = matchMedia("(prefers-reduced-motion: reduce)").matches ? 0 : FLIGHT_MS;
  const began = await nextFrame();
  for (let now = began; now - began < duration; now = await nextFrame()) {
    if (!look(between(from, to, (1 - Math.cos((Math.PI * (now - began)) / duration)) / 2))) return;
  }
  look(to);
}

/** The camera, moved back far enough for a view that is narrower than camera.py allows for. */
function fitted({ eye, center, up }, aspect) {
  const back = Math.max(1, 1.25 / aspect);
  return { eye: asPoint(asVector(eye).map((x, i) => mix(asVector(center)[i], x, back))), center, up };
}
