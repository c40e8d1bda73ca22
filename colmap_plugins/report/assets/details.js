// The panel that shows the selected image with its neighbours, or the selected pair with its matches.

const CONFIG_WORDS = {
  2: "two viewpoints, known focal length",
  3: "two viewpoints, unknown focal length",
  4: "a flat scene",
  5: "the camera only turned",
  6: "a flat scene, or the camera only turned",
  8: "several motions",
  9: "calibrated rig",
};
const MARK_WORDS = { "only link": "This is the only link between two parts.", "loop closure": "This link closes a loop." };
const componentWords = (image) => (images.component[image] ? `component ${images.component[image]}` : "no component");

// A photo, or an empty frame of its shape.
function frame(image, box) {
  const href = thumbnailUrl(image);
  return href ? element("image", { ...box, href, preserveAspectRatio: "none" }) : element("rect", box);
}

// A drawing that a click opens at the size of the window, where a further click magnifies it.
function enlargeable(drawing) {
  const button = element("button", { class: "enlarge" }, drawing, "Enlarge");
  button.addEventListener("click", () => {
    byId("enlarged-view").replaceChildren(drawing.cloneNode(true));
    byId("enlarged-view").classList.remove("magnified");
    byId("enlarged").showModal();
  });
  return button;
}

function magnify({ clientX, clientY, detail: isByPointer }) {
  const view = byId("enlarged-view");
  const before = view.firstChild.getBoundingClientRect();
  view.classList.toggle("magnified");
  const after = view.firstChild.getBoundingClientRect();
  // The spot that was clicked stays under the pointer.
  const shift = (at, start, size) => after[start] + (after[size] * (at - before[start])) / before[size] - at;
  if (isByPointer) view.scrollBy(shift(clientX, "left", "width"), shift(clientY, "top", "height"));
}

function imageDetails(image) {
  const [width, height] = [images.width[image], images.height[image]];
  const own = linksOf[image].toSorted((a, b) => links.inliers[b] - links.inliers[a]);
  const rows = own.map((link) => {
    const other = otherEnd(link, image);
    const matches = opener([image, other], `${number(links.inliers[link])} inliers`);
    return element("tr", {}, nameCell(other), element("td", {}, matches));
  });
  const setAside = asideRows.filter((row) => asideEnds(row).includes(image)).map((row) => {
    const other = aside.first[row] + aside.second[row] - image;
    return element("tr", {}, nameCell(other), element("td", {}, opener([image, other], "compare")));
  });
  const facts = [
    counted(images.features[image], "feature"),
    `compared with ${counted(images.tried[image], "photo")}`,
    `in ${componentWords(image)}`,
    ...models.filter((model) => model.images.includes(image)).map((model) => `in model ${model.title}`),
  ];
  const picture = element("svg", { class: "single", viewBox: `0 0 ${width} ${height}` }, frame(image, { width, height }));
  return [
    element("h3", {}, images.name[image]),
    thumbnailUrl(image) ? enlargeable(picture) : "",
    paragraph(images.notes[image]),
    quiet(facts.join(" · ")),
    element("h3", {}, `Linked to ${counted(images.links[image], "photo")}`),
    own.length < images.links[image] ? quiet(`${number(own.length)} of them are listed.`) : "",
    element("table", {}, ...rows),
    ...(setAside.length ? [element("h3", {}, `Set aside with ${counted(setAside.length, "photo")}`), element("table", {}, ...setAside)] : []),
  ];
}

// `table` is the links, or the pairs that were set aside.
function matchLines(table, row, pair, boxes) {
  table.shares ??= decode(table.sample, Uint16Array);
  const start = row * (table.shares.length / table.first.length);
  return Array.from({ length: table.sampled[row] }, (_, match) => {
    const [[x1, y1], [x2, y2]] = boxes.map(({ x, y, width, height }, side) => {
      const offset = start + 4 * match + (pair[side] === table.first[row] ? 0 : 2);
      return [x + (table.shares[offset] / 0xffff) * width, y + (table.shares[offset + 1] / 0xffff) * height];
    });
    const stroke = `hsl(${(137 * match) % 360} 95% 50%)`;
    const ring = (cx, cy) => element("circle", { cx, cy, r: 1.1, stroke });
    return element("g", {}, element("line", { x1, y1, x2, y2, stroke }), ring(x1, y1), ring(x2, y2));
  });
}

// Photos that lie on their long side go one above the other, where each can be twice as wide.
function pairDrawing(pair, table, row) {
  const [first, second] = pair.map((image) => images.width[image] / images.height[image]);
  const isStacked = first * second > 1;
  const boxes = isStacked
    ? [{ x: 0, y: 0, width: 100, height: 100 / first }, { x: 0, y: 100 / first + 2, width: 100, height: 100 / second }]
    : [{ x: 0, y: 0, width: 100 * first, height: 100 }, { x: 100 * first + 2, y: 0, width: 100 * second, height: 100 }];
  const { x, y, width, height } = boxes[1];
  const lines = row === undefined ? [] : matchLines(table, row, pair, boxes);
  const drawing = element("svg", { viewBox: `0 0 ${x + width} ${y + height}` }, ...pair.map((image, side) => frame(image, boxes[side])), ...lines);
  const places = isStacked ? ["Above: ", "Below: "] : ["Left: ", "Right: "];
  return [enlargeable(drawing), ...pair.map((image, side) => paragraph(places[side], opener([image], images.name[image]), `, in ${componentWords(image)}`))];
}

function pairDetails(pair) {
  const link = linkBetween(...pair);
  if (link === undefined) {
    const row = asideBetween(...pair);
    const reason = row === undefined ? "" : paragraph(`This pair was kept from the mapper because ${aside.reason[row]}.`);
    return [element("h3", {}, reason ? "Set aside" : "Not linked"), reason, ...pairDrawing(pair, aside, row)];
  }
  return [
    element("h3", {}, `Linked by ${number(links.inliers[link])} inliers`),
    ...pairDrawing(pair, links, link),
    paragraph(MARK_WORDS[links.mark[link]] ?? ""),
    quiet(
      links.sampled[link]
        ? `${links.sampled[link]} of the inliers are drawn. Each line should join the same spot in both photos.`
        : "The stored matches or keypoints are damaged, and cannot be drawn.",
    ),
    quiet(`Matches before verification: ${number(links.matches[link])}. Geometry: ${CONFIG_WORDS[links.config[link]]}.`),
  ];
}

function showDetails(selection, note) {
  const hint = quiet("Click a photo, in a plot or a list, to see its neighbours. Click a line to see both photos and their matches.");
  const content = selection.length === 2 ? pairDetails(selection) : selection.length ? imageDetails(selection[0]) : [];
  byId("details").replaceChildren(note ? quiet(note) : "", ...content, hint);
  byId("panel").scrollTop = 0;
}
