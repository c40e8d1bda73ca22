// The model in 3D. The points are plotted by hand, which needs no WebGL and takes a few milliseconds.

const BACKGROUND = 0xff30251c; // a pixel as one number, with red in its lowest byte
const pack = (red, green, blue) => 0xff000000 | (blue << 16) | (green << 8) | red;
const ERROR_COLORS = [[60, 140, 255], [90, 220, 160], [255, 230, 70], [255, 60, 50]]; // as in the legend
const WORST_ERROR = 2; // pixels
const HOME = { yaw: 0.3, pitch: 0.6, distance: 2.3, shift: [0, 0] };
const FOCAL = 1.3; // of the canvas's shorter side

function errorColor(error) {
  const place = Math.min(error / WORST_ERROR, 0.999) * (ERROR_COLORS.length - 1);
  const [low, high] = ERROR_COLORS.slice(Math.floor(place));
  return pack(...low.map((value, channel) => value + (high[channel] - value) * (place % 1)));
}

class Viewer {
  constructor(canvas, onPick) {
    Object.assign(this, { canvas, context: canvas.getContext("2d"), selection: [], pointers: new Map() });
    onTap(canvas, (x, y) => {
      const image = this.cameraAt(x, y);
      if (image !== undefined) onPick({ images: [image] });
    });
    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.pointers.set(event.pointerId, [event.clientX, event.clientY]);
    });
    canvas.addEventListener("pointermove", (event) => this.move(event));
    canvas.addEventListener("lostpointercapture", (event) => this.pointers.delete(event.pointerId));
    canvas.addEventListener("contextmenu", (event) => event.preventDefault());
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.change({ zoom: Math.exp(-0.0015 * event.deltaY) });
    });
    canvas.addEventListener("keydown", (event) => {
      const turn = { ArrowLeft: [-20, 0], ArrowRight: [20, 0], ArrowUp: [0, -20], ArrowDown: [0, 20] }[event.key];
      const zoom = { "+": 1.2, "=": 1.2, "-": 1 / 1.2 }[event.key];
      if (!(turn || zoom) || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      this.change({ [event.shiftKey ? "slide" : "turn"]: turn, zoom });
    });
    new ResizeObserver(() => this.draw()).observe(canvas);
  }

  show(model, coloredBy) {
    if (model !== this.model) this.eye = structuredClone(HOME);
    this.model = model;
    this.places = decode(model.places, Int16Array);
    const bytes = decode(model.colors, Uint8Array);
    const hasColor = bytes.some((value, at) => at % 4 < 3 && value);
    this.colors = Uint32Array.from({ length: bytes.length / 4 }, (_, point) => {
      if (coloredBy === "error") return errorColor(bytes[4 * point + 3] * model.errorStep);
      return hasColor ? pack(bytes[4 * point], bytes[4 * point + 1], bytes[4 * point + 2]) : pack(215, 220, 228);
    });
    this.draw();
  }

  reset() {
    this.eye = structuredClone(HOME);
    this.draw();
  }

  highlight(selection) {
    this.selection = selection;
    this.draw();
  }

  // One finger turns the model, and two slide and zoom it.
  move(event) {
    const now = [event.clientX, event.clientY];
    const before = this.pointers.get(event.pointerId);
    if (!before) {
      const image = this.cameraAt(...now);
      this.canvas.title = image === undefined ? "" : images.name[image];
      this.canvas.style.cursor = image === undefined ? "" : "pointer";
      return;
    }
    this.pointers.set(event.pointerId, now);
    const other = [...this.pointers.values()].find((place) => place !== now);
    const step = now.map((value, axis) => value - before[axis]);
    if (!other) return this.change({ [event.shiftKey || event.buttons > 1 ? "slide" : "turn"]: step });
    const gap = (place) => Math.hypot(place[0] - other[0], place[1] - other[1]) + 1;
    this.change({ slide: step.map((value) => value / 2), zoom: gap(now) / gap(before) });
  }

  change({ turn = [0, 0], slide = [0, 0], zoom = 1 }) {
    const { eye, canvas } = this;
    const unitsPerPixel = eye.distance / (FOCAL * Math.min(canvas.clientWidth, canvas.clientHeight));
    eye.yaw -= 0.007 * turn[0];
    eye.pitch = Math.max(-1.57, Math.min(1.57, eye.pitch + 0.007 * turn[1]));
    eye.shift = eye.shift.map((value, axis) => value + slide[axis] * unitsPerPixel);
    eye.distance = Math.max(0.02, Math.min(30, eye.distance / zoom));
    this.frame ??= requestAnimationFrame(() => this.draw());
  }

  // A function that leaves a point's column, row and depth in `this.seen`, and says whether it is in front.
  projector() {
    const { yaw, pitch, distance, shift: [right, down] } = this.eye;
    const [cosYaw, sinYaw, cosPitch, sinPitch] = [Math.cos(yaw), Math.sin(yaw), Math.cos(pitch), Math.sin(pitch)];
    const { width, height } = this.canvas;
    const [focal, seen] = [FOCAL * Math.min(width, height), (this.seen = new Float64Array(3))];
    return (x, y, z) => {
      const ahead = cosYaw * z - sinYaw * x;
      seen[2] = cosPitch * ahead + sinPitch * y + distance;
      seen[0] = width / 2 + (focal * (cosYaw * x + sinYaw * z + right)) / seen[2];
      seen[1] = height / 2 + (focal * (cosPitch * y - sinPitch * ahead + down)) / seen[2];
      return seen[2] > 0.005;
    };
  }

  draw() {
    this.frame = null;
    const { canvas } = this;
    if (!this.model || !canvas.clientWidth) return;
    this.ratio = Math.min(devicePixelRatio, 2);
    [canvas.width, canvas.height] = [canvas.clientWidth * this.ratio, canvas.clientHeight * this.ratio];
    const project = this.projector();
    this.drawPoints(project);
    this.drawCameras(project);
  }

  drawPoints(project) {
    const { places, colors, seen, canvas: { width, height }, model: { unit } } = this;
    const picture = new ImageData(width, height);
    const [pixels, depths] = [new Uint32Array(picture.data.buffer).fill(BACKGROUND), new Float32Array(width * height).fill(Infinity)];
    const size = Math.round(this.ratio * (colors.length < 5000 ? 3 : 2));
    for (let point = 0; point < colors.length; point++) {
      if (!project(places[3 * point] * unit, places[3 * point + 1] * unit, places[3 * point + 2] * unit)) continue;
      if (!(seen[0] >= 0 && seen[0] < width - size && seen[1] >= 0 && seen[1] < height - size)) continue;
      for (let row = 0; row < size; row++) {
        const first = (Math.floor(seen[1]) + row) * width + Math.floor(seen[0]);
        for (let at = first; at < first + size; at++) {
          if (seen[2] >= depths[at]) continue;
          depths[at] = seen[2];
          pixels[at] = colors[point];
        }
      }
    }
    this.context.putImageData(picture, 0, 0);
  }

  // Each camera is a pyramid from its centre towards what it sees. Lines join the chosen one to its links.
  drawCameras(project) {
    const { context, model, selection } = this;
    const onCanvas = (place) => (project(...place) ? [this.seen[0], this.seen[1]] : null);
    const length = Math.min(0.09, 0.5 / Math.sqrt(model.images.length)) * Math.sqrt(Math.min(1, this.eye.distance / HOME.distance));
    this.spots = new Map(model.images.map((image, row) => [image, onCanvas(model.centers[row])]));
    const stroke = (color, width, lines) => {
      Object.assign(context, { strokeStyle: color, lineWidth: width * this.ratio });
      context.beginPath();
      for (const [from, to] of lines.filter((ends) => ends.every(Boolean))) {
        context.moveTo(...from);
        context.lineTo(...to);
      }
      context.stroke();
    };
    const pyramid = (image, row) => {
      const corners = model.corners[row].map((ray) => onCanvas(model.centers[row].map((value, axis) => value + length * ray[axis])));
      return corners.flatMap((corner, number) => [[this.spots.get(image), corner], [corner, corners[(number + 1) % 4]]]);
    };
    const pairs = selection.length === 1 ? linksOf[selection[0]].map(endsOf) : selection.length ? [selection] : [];
    stroke("#ff7a59", 1, model.images.flatMap(pyramid));
    stroke("#ffffff88", 1, pairs.map((pair) => pair.map((image) => this.spots.get(image))));
    stroke("#ffe14d", 2.5, model.images.flatMap((image, row) => (selection.includes(image) ? pyramid(image, row) : [])));
  }

  cameraAt(x, y) {
    const box = this.canvas.getBoundingClientRect();
    let [best, reach] = [undefined, 24]; // pixels: a fingertip
    for (const [image, spot] of this.spots ?? []) {
      const distance = spot && Math.hypot(box.left + spot[0] / this.ratio - x, box.top + spot[1] / this.ratio - y);
      if (spot && distance < reach) [best, reach] = [image, distance];
    }
    return best;
  }
}

// Returns a function that marks a selection, in the model that holds it.
function setUpViewer(onPick) {
  const [viewer, choice, coloring] = [new Viewer(byId("cloud"), onPick), byId("model-choice"), byId("coloring")];
  const show = () => {
    const model = models[choice.value];
    viewer.show(model, coloring.value);
    byId("error-key").hidden = coloring.value !== "error";
    const points = viewer.colors.length < model.total ? `${number(viewer.colors.length)} of the ${number(model.total)} points` : counted(model.total, "point");
    byId("cloud-caption").textContent = `${counted(model.images.length, "camera")} and ${points}.`;
  };
  models.forEach((model, index) => choice.add(new Option(`${model.title} (${counted(model.images.length, "photo")})`, index)));
  choice.parentNode.hidden = models.length < 2;
  for (const control of [choice, coloring]) control.addEventListener("change", show);
  byId("reset").addEventListener("click", () => viewer.reset());
  show();
  return (selection) => {
    const holds = (model) => selection.some((image) => model.images.includes(image));
    if (!holds(viewer.model) && models.some(holds)) {
      choice.value = models.findIndex(holds);
      show();
    }
    viewer.highlight(selection);
  };
}
