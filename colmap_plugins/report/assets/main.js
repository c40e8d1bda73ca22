// Which part of the collection is shown, and what is selected. Each such state is a step in the history.

// A view is the whole collection, one of its components (communities, if it is large), or the photos left out.
const partKind = overview ? "community" : "component";
const leftOut = everyImage.filter((image) => images.isLeftOut[image]);
const views = [
  { title: overview ? "All communities" : "Everything", members: everyImage, isOverview: Boolean(overview) },
  ...members[partKind].slice(1).map((inside, index) => ({ title: `${overview ? "Community" : "Component"} ${index + 1}`, members: inside })),
  ...(leftOut.length ? [{ title: "Left out", members: leftOut, isList: true }] : []),
];
const graph = new Network(byId("graph"), pick);
const map = byId("map") && new Network(byId("map"), pick);
const markInModel = models.length ? setUpViewer(pick) : () => {};
const limitTable = setUpTable();
const imagesOf = (button) => button.dataset.images.trim().split(" ").map(Number);
const weakestLinks = [...document.querySelectorAll("#components [data-images]")].map(imagesOf);
const openers = []; // by step of the history, what had the focus when that step was left
let [view, state, plotting] = [undefined, undefined, Promise.resolve()];

// Plotly is slow to load and to draw, so the browser gets to answer a click between its steps.
const breathe = () => new Promise((resolve) => setTimeout(resolve, 20));

async function loadPlotly() {
  await new Promise(requestAnimationFrame);
  // Under a model the plots are out of sight at first, and loading them would make it stutter.
  await new Promise((resolve) => {
    setTimeout(resolve, models.length ? 2500 : 20);
    new IntersectionObserver(([seen]) => seen.isIntersecting && resolve()).observe(byId("explore"));
  });
  document.head.append(element("script", {}, byId("plotly").textContent));
}

async function drawPlots(selection, isNewView) {
  const shown = view;
  if (isNewView) {
    drawGraph(graph, shown);
    if (map) drawMap(map, shown);
  }
  for (const draw of [
    () => shown.isList || graph.highlight(selection),
    () => map?.highlight(selection),
    () => isNewView && !shown.isList && drawMatrix(shown),
  ]) {
    await breathe();
    await draw();
  }
}

function plot(draw) {
  byId("explore").ariaBusy = "true";
  const last = (plotting = plotting.then(draw));
  last.then(() => (byId("explore").ariaBusy = String(last !== plotting)));
}

function render(next) {
  const isNewView = next.view !== state?.view;
  state = next;
  if (isNewView) {
    const coloredBy = state.view === 0 && members.component.length > 2 ? "component" : "community";
    view = { ...views[state.view], inside: new Set(views[state.view].members), coloredBy };
    byId("view").value = state.view;
    byId("explore").classList.toggle("list", Boolean(view.isList));
    limitTable(view.inside);
  }
  // With nothing chosen, the panel shows the weakest link in view.
  const weakest = view.isList ? undefined : weakestLinks.find((pair) => pair.every((image) => view.inside.has(image)));
  const selection = state.images.length ? state.images : (weakest ?? []);
  showDetails(selection, !state.images.length && weakest && `If component ${images.component[weakest[0]]} splits, it will most likely be here.`);
  document.body.classList.toggle("chosen", state.images.length > 0);
  markInModel(state.images);
  plot(() => drawPlots(selection, isNewView));
}

// A target is {images} or {view}.
function pick({ images: chosen = [], view: index = state.view }) {
  if (chosen.length && (view.isOverview || !chosen.some((image) => view.inside.has(image)))) {
    index = images[partKind][chosen[0]] || views.length - 1;
  }
  if (index === state.view && String(chosen) === String(state.images)) return;
  openers[state.step] = document.activeElement;
  history.pushState({ step: state.step + 1, view: index, images: chosen }, "");
  render(history.state);
}

function restoreFocus(step) {
  (openers[step]?.isConnected ? openers[step] : byId("details")).focus({ preventScroll: true });
}

addEventListener("popstate", (event) => {
  byId("enlarged").close();
  render(event.state);
  restoreFocus(state.step);
});
document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-images]");
  if (button) {
    pick({ images: imagesOf(button) });
    byId("details").focus({ preventScroll: true });
  } else if (event.target.closest(".show-left-out")) {
    pick({ view: views.length - 1 });
    byId("photos").scrollIntoView();
  }
});
// On a narrow screen the panel covers the lower half, so the plot that was tapped moves above it.
for (const figure of document.querySelectorAll(".plot")) {
  onTap(figure, () => matchMedia("(max-width: 900px)").matches && setTimeout(() => state.images.length && figure.scrollIntoView({ block: "nearest" }), 50));
}
onTap(byId("matrix"), (x, y) => {
  const link = matrixLinkAt(x, y);
  if (link !== null) pick({ images: endsOf(link) });
});
views.forEach(({ title, members: inside }, index) => byId("view").add(new Option(`${title} (${counted(inside.length, "photo")})`, index)));
byId("view").addEventListener("change", (event) => pick({ view: Number(event.target.value) }));
byId("order").addEventListener("change", () => plot(() => drawMatrix(view)));
byId("close").addEventListener("click", () => {
  const last = openers.findLastIndex((each, step) => step < state.step && each?.isConnected && !byId("panel").contains(each));
  pick({});
  restoreFocus(last);
});
byId("panel").addEventListener("keydown", (event) => event.key === "Escape" && byId("close").click());
for (const id of ["enlarged-view", "magnify"]) byId(id).addEventListener("click", (event) => magnify(id === "magnify" ? {} : event));
if (asideRows.length) setUpAside();

plot(loadPlotly);
// A reloaded page keeps its state, unless it has been written anew with fewer photos.
const isKnown = (kept) => kept && views[kept.view] && kept.images.every((image) => image < everyImage.length);
history.replaceState(isKnown(history.state) ? history.state : { step: 0, view: 0, images: [] }, "");
render(history.state);
