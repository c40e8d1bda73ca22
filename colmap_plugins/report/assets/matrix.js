// The match matrix. Past MAX_CELLS a side, a cell stands for several pairs and shows the strongest.

const MAX_CELLS = 320;

let matrixLinkAt = () => null;

async function drawMatrix(view) {
  const order = [...view.members];
  if (byId("order").value === "component") {
    const component = (image) => images.component[image] || everyImage.length;
    order.sort((a, b) => component(a) - component(b) || images.community[a] - images.community[b]);
  }
  const step = Math.ceil(order.length / MAX_CELLS);
  const cellOf = new Map(order.map((image, place) => [image, Math.floor(place / step)]));
  const size = Math.ceil(order.length / step);
  const grid = (value) => Array.from({ length: size }, () => Array(size).fill(value));
  const [strongest, z, text] = [grid(null), grid(null), grid("")];
  for (const link of linksAmong(order).sort((a, b) => links.inliers[a] - links.inliers[b])) {
    const cells = endsOf(link).map((image) => cellOf.get(image));
    for (const [row, column] of [cells, cells.toReversed()]) strongest[row][column] = link;
  }
  strongest.forEach((cells, row) =>
    cells.forEach((link, column) => {
      if (link === null) return;
      z[row][column] = Math.log10(links.inliers[link]);
      text[row][column] = `${endsOf(link).map(label).join("<br>")}<br>${number(links.inliers[link])} inliers`;
    }),
  );
  const ticks = [15, 50, 150, 500, 1500, 5000];
  const start = (step + 1) / 2;
  const trace = {
    type: "heatmap",
    z, text, x0: start, y0: start, dx: step, dy: step,
    zmin: Math.log10(ticks[0]),
    zmax: Math.log10(ticks.at(-1)),
    colorscale: [[0, "#a5d0ea"], [0.5, "#2f7fc0"], [1, "#0b1f52"]],
    colorbar: { title: { text: "Inliers" }, thickness: 12, outlinewidth: 0, tickvals: ticks.map(Math.log10), ticktext: ticks.map(number) },
    hoverinfo: "text",
    hoverongaps: false,
  };
  const axis = { showgrid: false, zeroline: false, showline: true, mirror: true, linecolor: "#aab3bd", constrain: "domain", tickformat: ",d", dtick: size < 12 ? 1 : undefined };
  const layout = {
    ...PLOT_LAYOUT,
    dragmode: DRAG_MODE,
    margin: { l: 44, r: 0, t: 26, b: 40 },
    xaxis: { ...axis, title: { text: `Photos in order of ${byId("order").value}` } },
    yaxis: { ...axis, autorange: "reversed", scaleanchor: "x" },
  };
  const plot = await Plotly.newPlot(byId("matrix"), [trace], layout, PLOT_CONFIG);
  matrixLinkAt = (...tap) => {
    const [first, second] = [start, start + step].map((place) => screenMapping(plot)([place, place]));
    const [column, row] = tap.map((place, axis) => Math.round((place - first[axis]) / (second[axis] - first[axis])));
    return strongest[row]?.[column] ?? null;
  };
  byId("matrix-caption").textContent =
    "Each photo has a row and a column; a coloured cell is a link. A band along the diagonal is a steady path, and separate blocks are separate parts." +
    (step > 1 ? ` A cell covers ${step} photos each way, and shows their strongest link.` : "");
}
