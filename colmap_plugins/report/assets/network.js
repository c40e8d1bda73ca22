// The graph and the map: the same dots and lines, at different places.

const PALETTE = ["#2f6fbd", "#e8890c", "#2a9d6f", "#c2579a", "#7a6a53", "#27a9c9", "#a3a617", "#5a54a4", "#e0705c", "#5f7d8c"];
const MAX_LINES = 5000;
const METRES_PER_DEGREE = 111195;
const styleColor = (name) => getComputedStyle(document.body).getPropertyValue(`--${name.replace(" ", "-")}`);
const colorOf = (index) => PALETTE[(index - 1) % PALETTE.length];
const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
const centerOf = (places) => [0, 1].map((axis) => mean(places.map((place) => place[axis])));

// A scene has dots {at, text, color, size, target} and lines {from, to, mark, target}.
// A target is what a click selects: {images} or {view}.
function imageScene(view, placeOf) {
  const shown = view.members.filter(placeOf);
  const among = linksAmong(shown);
  const size = Math.max(4, Math.min(13, byId("explore").clientWidth / 5 / Math.sqrt(shown.length)));
  const isDrawn = (link, row) => link in links.mark || (row < MAX_LINES && (links.rank[link] <= 6 || among.length < 100));
  const lines = among.filter(isDrawn).map((link) => {
    const [from, to] = endsOf(link).map(placeOf);
    return { from, to, mark: links.mark[link], target: { images: endsOf(link) } };
  });
  const dots = shown.map((image) => ({
    at: placeOf(image),
    text: `${label(image)}<br>${counted(images.links[image], "link")}`,
    color: images.isLeftOut[image] ? styleColor("only link") : colorOf(images[view.coloredBy][image]),
    symbol: images.isLeftOut[image] ? "x" : "circle",
    size,
    target: { images: [image] },
  }));
  return { dots, lines, isThinned: lines.length < among.length, placeOf: (image) => view.inside.has(image) && placeOf(image) };
}

function communityScene(placeOfCommunity) {
  const communities = members.community.slice(1);
  const places = communities.map(placeOfCommunity);
  const dots = communities.map((inside, index) => ({
    at: places[index],
    text: `Community ${index + 1}, in component ${images.component[inside[0]]}<br>${counted(inside.length, "photo")}`,
    color: colorOf(images.component[inside[0]]),
    symbol: "circle",
    size: 6 + 20 * Math.sqrt(inside.length / communities[0].length),
    target: { view: index + 1 },
  }));
  const lines = overview.ends.map(([first, second]) => ({ from: places[first], to: places[second] }));
  return { dots: dots.filter((dot) => dot.at), lines: lines.filter((line) => line.from && line.to), placeOf: () => null };
}

function lineTrace(lines, color, width) {
  const along = (axis) => lines.flatMap((line) => [line.from[axis], line.to[axis], null]);
  return { x: along(0), y: along(1), mode: "lines", line: { color, width, simplify: false }, hoverinfo: "skip" };
}

function dotTrace(dots, marker) {
  const [x, y] = [0, 1].map((axis) => dots.map((dot) => dot.at[axis]));
  return { x, y, text: dots.map((dot) => dot.text), mode: "markers", marker, hoverinfo: "text" };
}

function distanceToLine([x, y], [x1, y1], [x2, y2]) {
  const [dx, dy] = [x2 - x1, y2 - y1];
  const along = Math.max(0, Math.min(1, ((x - x1) * dx + (y - y1) * dy) / (dx * dx + dy * dy || 1)));
  return Math.hypot(x - x1 - along * dx, y - y1 - along * dy);
}

class Network {
  constructor(plot, onPick) {
    this.plot = plot;
    // Plotly reports clicks on points only, and a line is to be clickable along its length.
    onTap(plot, (x, y) => {
      const target = plot.layout && this.targetAt(x, y);
      if (target) onPick(target);
    });
  }

  draw(scene, layout) {
    this.scene = scene;
    this.layout = { ...PLOT_LAYOUT, dragmode: DRAG_MODE, ...layout };
    const { dots, lines } = scene;
    const marker = Object.fromEntries(["color", "size", "symbol"].map((key) => [key, dots.map((dot) => dot[key])]));
    const marked = (mark) => lines.filter((line) => line.mark === mark);
    this.traces = [
      lineTrace(marked(undefined), "#c3cad3", 1),
      ...["loop closure", "only link", "residual"].map((mark) => lineTrace(marked(mark), styleColor(mark), 2)),
      dotTrace(dots, { ...marker, opacity: 1, line: { color: "white", width: 0.7 } }),
    ];
  }

  // Ring the selected images, and draw the link of a pair or every link of one image.
  highlight(selection) {
    const { placeOf } = this.scene;
    const [image] = selection;
    const own = selection.length === 1 ? linksOf[image].map(endsOf) : [selection];
    this.selectedLines = own
      .filter((ends) => ends.length && ends.every(placeOf) && linkBetween(...ends) !== undefined)
      .map((ends) => ({ from: placeOf(ends[0]), to: placeOf(ends[1]), target: { images: ends } }));
    const rings = selection.filter(placeOf).map((end) => ({ at: placeOf(end), text: label(end) }));
    const ink = styleColor("ink");
    const traces = this.traces.toSpliced(-1, 0, lineTrace(this.selectedLines, ink, selection.length === 1 ? 0.8 : 3));
    traces.push(dotTrace(rings, { symbol: "circle-open", size: 19, color: ink, line: { width: 2.5 } }));
    return Plotly.react(this.plot, traces, this.layout, PLOT_CONFIG);
  }

  targetAt(x, y) {
    const onScreen = screenMapping(this.plot);
    const nearest = (shapes, reach) => {
      let best;
      for (const { at, from = at, to = at, size = 0, target } of shapes) {
        const distance = distanceToLine([x, y], onScreen(from), onScreen(to)) - size / 2;
        if (target && distance < reach) [best, reach] = [target, distance];
      }
      return best;
    };
    const { dots, lines } = this.scene;
    return nearest(dots, 2) ?? nearest([...this.selectedLines, ...lines], 7) ?? nearest(dots, 14);
  }
}

function drawGraph(network, view) {
  const scene = view.isOverview ? communityScene((_, index) => overview.place[index]) : imageScene(view, (image) => images.place[image]);
  network.draw(scene, { margin: { l: 0, r: 0, t: 26, b: 0 }, xaxis: { visible: false }, yaxis: { visible: false, scaleanchor: "x" } });
  byId("graph-caption").textContent = view.isOverview
    ? "Each dot is a community of photos, coloured by component. Click one to see its photos."
    : `Each dot is a photo, coloured by ${view.coloredBy}, and each line a link. This is not a map.` +
      (scene.isThinned ? " Only each photo's strongest links are drawn until you click it." : "");
}

// How to draw these positions: in metres around their centre if they are close together, else as they are.
function projection(positions) {
  if (!geographic) return { project: (position) => position, titles: ["x", "y"] };
  const eastOf = (longitude, origin) => ((longitude - origin + 540) % 360) - 180;
  const origin = positions[0]?.[1] ?? 0;
  const [latitude, east] = centerOf(positions.map(([north, longitude]) => [north, eastOf(longitude, origin)]));
  const longitude = eastOf(origin + east, 0);
  const project = (position) => [
    METRES_PER_DEGREE * Math.cos((latitude * Math.PI) / 180) * eastOf(position[1], longitude),
    METRES_PER_DEGREE * (position[0] - latitude),
  ];
  if (positions.some((position) => Math.hypot(...project(position)) > 100e3)) {
    return { project: (position) => position.toReversed(), titles: ["Longitude", "Latitude"], note: "They lie far apart: choose a part under “Show” to see it in metres." };
  }
  const note = positions.length ? `The centre is at latitude ${latitude.toFixed(5)}, longitude ${longitude.toFixed(5)}.` : "";
  return { project, titles: ["East (m)", "North (m)"], note, isInMetres: true };
}

function drawMap(network, view) {
  const located = (inside) => inside.filter((image) => images.position[image]);
  const positions = located(view.members).map((image) => images.position[image]);
  const { project, titles, note = "", isInMetres } = projection(positions);
  const placeOf = (image) => images.position[image] && project(images.position[image]);
  const placeOfCommunity = (inside) => (located(inside).length ? centerOf(located(inside).map(placeOf)) : null);
  const [xaxis, yaxis] = titles.map((text) => ({ title: { text }, zeroline: false, automargin: true }));
  const scene = view.isOverview ? communityScene(placeOfCommunity) : imageScene(view, placeOf);
  const fitted = view.isOverview || !isInMetres ? [] : scene.dots.filter((dot) => images.residual[dot.target.images[0]]);
  for (const dot of fitted) {
    const residual = images.residual[dot.target.images[0]];
    scene.lines.push({ from: dot.at, to: dot.at.map((value, axis) => value - residual[axis]), mark: "residual", target: dot.target });
    dot.text += `<br>GPS lies ${Math.hypot(...residual).toFixed(2)} m from the model`;
  }
  network.draw(scene, {
    margin: { l: 50, r: 0, t: 26, b: 40 },
    xaxis,
    yaxis: { ...yaxis, scaleanchor: "x" },
  });
  byId("map-caption").textContent = `Positions are known for ${number(positions.length)} of ${counted(view.members.length, "photo")}. ${note}` +
    (fitted.length ? " A black line leads from each GPS fix to where the model puts that photo." : "");
}
