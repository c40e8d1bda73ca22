// The table of images, and the list of pairs that were set aside. Both show a page at a time.

const PAGE_ROWS = 50;
const COLUMNS = { name: "Photo", notes: "Notes", component: "Component", community: "Community", links: "Links", inliers: "Inliers", features: "Features", tried: "Compared with" };

// Returns a function that limits the table to a set of images. A search still looks through all.
function setUpTable() {
  const table = byId("photos");
  const fold = (text) => text.normalize().toLowerCase();
  const searchable = everyImage.map((image) => fold(`${images.name[image]}\n${images.notes[image]}`));
  let [order, limit, inside] = [everyImage, PAGE_ROWS];

  function cell(column, image) {
    const value = images[column][image];
    if (column === "name") return nameCell(image);
    return element("td", {}, column === "notes" ? value : column in members && !value ? "–" : number(value));
  }

  function fill() {
    const query = fold(byId("search").value.trim());
    const found = order.filter((image) => (query ? searchable[image].includes(query) : inside.has(image)));
    const rows = found.slice(0, limit).map((image) => element("tr", {}, ...Object.keys(COLUMNS).map((column) => cell(column, image))));
    table.tBodies[0].replaceChildren(...rows);
    byId("shown").textContent = `Showing ${number(rows.length)} of ${counted(found.length, "photo")}`;
    byId("more").hidden = rows.length === found.length;
  }

  function sortBy(column, header) {
    const descending = header.ariaSort === "ascending";
    const values = column === "name" ? everyImage : images[column];
    order = everyImage.toSorted((a, b) => ((values[a] > values[b]) - (values[a] < values[b])) * (descending ? -1 : 1));
    for (const other of header.parentNode.children) other.ariaSort = null;
    header.ariaSort = descending ? "descending" : "ascending";
    fill();
  }

  const headers = Object.entries(COLUMNS).map(([column, title]) => {
    const header = element("th", {}, element("button", {}, title));
    header.addEventListener("click", () => sortBy(column, header));
    return header;
  });
  table.tHead.append(element("tr", {}, ...headers));
  byId("search").addEventListener("input", () => {
    limit = PAGE_ROWS;
    fill();
  });
  byId("more").addEventListener("click", () => {
    limit *= 4;
    fill();
  });
  return (shown) => {
    [inside, limit] = [shown, PAGE_ROWS];
    fill();
  };
}

function setUpAside() {
  const [list, more] = [byId("aside-list"), byId("aside-more")];
  const item = (row) => {
    const pair = asideEnds(row);
    const names = pair.map((image) => element("bdi", {}, images.name[image]));
    const pictures = element("span", { class: "both" }, ...pair.map(smallPicture));
    return element("li", {}, opener(pair, pictures, names[0], " ↔ ", names[1]), quiet(`Set aside because ${aside.reason[row]}.`));
  };
  const extend = () => {
    list.append(...asideRows.slice(list.children.length, 4 * list.children.length || 6).map(item));
    more.hidden = list.children.length === asideRows.length;
  };
  more.addEventListener("click", extend);
  extend();
}
