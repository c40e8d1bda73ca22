// The data, and what the other scripts share. The template joins them all into one module.

const byId = (id) => document.getElementById(id);
const { images, links, aside, models, overview, geographic } = JSON.parse(byId("data").textContent);
const everyImage = [...images.name.keys()];
const number = new Intl.NumberFormat("en").format;
const counted = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;

const linksOf = everyImage.map(() => []);
links.first.forEach((first, link) => {
  linksOf[first].push(link);
  linksOf[links.second[link]].push(link);
});
const endsOf = (link) => [links.first[link], links.second[link]];
const otherEnd = (link, image) => links.first[link] + links.second[link] - image;
const linkBetween = (image, other) => linksOf[image].find((link) => otherEnd(link, image) === other);

const asideRows = [...aside.first.keys()];
const asideEnds = (row) => [aside.first[row], aside.second[row]];
const asideBetween = (...pair) => asideRows.find((row) => asideEnds(row).every((image) => pair.includes(image)));
const decode = (text, Kind) => new Kind(Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer);

// Links come strongest first for each image, so any head of this list is a fair thinning.
function linksAmong(members) {
  const inside = new Set(members);
  return [...links.first.keys()].filter((link) => endsOf(link).every((image) => inside.has(image)));
}

// The images of each component or community, by its number. Number 0 holds those without a link.
function membersBy(kind) {
  const members = [[]];
  for (const image of everyImage) (members[images[kind][image]] ??= []).push(image);
  return members;
}
const members = { component: membersBy("component"), community: membersBy("community") };

const thumbnailUrl = (image) => images.thumbnail[image] && `data:image/webp;base64,${images.thumbnail[image]}`;

// Strings become text nodes, so no name is ever read as markup.
function element(tag, attributes, ...children) {
  const isDrawing = ["svg", "g", "image", "rect", "line", "circle"].includes(tag);
  const node = isDrawing ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// A button that selects one image, or a pair.
const opener = (selection, ...content) => element("button", { class: "name", "data-images": selection.join(" ") }, ...content);
const paragraph = (...children) => element("p", {}, ...children);
const quiet = (text) => element("p", { class: "quiet" }, text);

const smallPicture = (image) => (thumbnailUrl(image) ? element("img", { src: thumbnailUrl(image), alt: "", loading: "lazy" }) : "");
const nameCell = (image) => element("td", {}, opener([image], smallPicture(image), images.name[image]));

// A click or a tap that is no drag. Plotly's tools swallow the browser's own click event on a touch screen.
function onTap(target, handler) {
  const MAX_TRAVEL = 6; // pixels, by which a finger slips
  let start;
  target.addEventListener("pointerdown", (event) => {
    start = event.isPrimary && event.button === 0 && !event.target.closest(".modebar") ? event : null;
  });
  addEventListener("pointermove", (event) => {
    if (start && Math.hypot(event.clientX - start.clientX, event.clientY - start.clientY) > MAX_TRAVEL) start = null;
  });
  addEventListener("pointercancel", () => (start = null));
  addEventListener("pointerup", () => {
    if (start) handler(start.clientX, start.clientY);
    start = null;
  });
}

// From a plot's coordinates to the screen's.
function screenMapping(plot) {
  const box = plot.querySelector(".nsewdrag").getBoundingClientRect();
  const [[left, right], [bottom, top]] = [plot.layout.xaxis.range, plot.layout.yaxis.range];
  return ([x, y]) => [box.left + (box.width * (x - left)) / (right - left), box.top + (box.height * (top - y)) / (top - bottom)];
}

// Plotly reads its labels as markup.
const label = (image) => element("span", {}, images.name[image]).innerHTML;

const PLOT_LAYOUT = { font: { family: "system-ui, sans-serif" }, showlegend: false, hovermode: "closest" };
const PLOT_CONFIG = {
  responsive: true,
  displaylogo: false,
  displayModeBar: true,
  showTips: false,
  modeBarButtons: [["zoom2d", "pan2d", "zoomIn2d", "zoomOut2d", "autoScale2d"]],
};
// On a touch screen, dragging must scroll the page until a tool is chosen.
const DRAG_MODE = matchMedia("(pointer: coarse)").matches ? false : "zoom";
