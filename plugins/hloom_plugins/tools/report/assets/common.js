// Building elements, and what several sections show alike. Strings only ever become text nodes.

const data = JSON.parse(document.getElementById("data").textContent);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== undefined) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}
const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const div = (classes, ...children) => html("div", { class: classes }, children);
const span = (classes, ...children) => html("span", { class: classes }, children);
const note = (...children) => html("p", { class: "note" }, children);

function refill(element, ...children) {
  element.replaceChildren();
  return fill(element, {}, children);
}

const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
const most = (items, value) => items.reduce((top, item) => Math.max(top, value(item) ?? 0), 0);
const count = (number) => number.toLocaleString("en-US");
const percent = (share) => `${(100 * share || 0).toFixed(1)}%`;

function scaled(value, base, units) {
  let unit = 0;
  for (; value >= 999.5 && unit < units.length - 1; unit++) value /= base;
  return `${Number(value.toPrecision(3))} ${units[unit]}`.trim();
}
const time = (seconds) => scaled(seconds * 1e6, 1000, ["µs", "ms", "s"]);
const bytes = (size) => scaled(size, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);

function bar(share, text) {
  const element = div("bar", text);
  element.style.setProperty("--share", percent(share));
  return element;
}

// A place is an instruction: the number of its computation, and its position there.
const nodeAt = (place, stage = 0) => data.graphs[stage].computations[place[0]].nodes[place[1]];
const addressOf = (place, stage = 0) => `#graph/${stage}/${place.join("/")}`;
const link = (place, text, stage = 0) =>
  place ? html("a", { href: addressOf(place, stage), class: "mono" }, text) : span("mono", text);

const searchBox = (label, oninput) =>
  html("input", { type: "search", placeholder: label, "aria-label": label, oninput });

// Shows a long list a page at a time, so that no size of module makes the browser crawl.
function paged(parent, items, render, size = 400) {
  let shown = 0;
  const button = html("button", { class: "more", onclick: () => more(4 * shown) });
  function more(amount) {
    const page = items.slice(shown, shown + amount);
    fill(
      parent,
      {},
      page.map((item, i) => render(item, shown + i)),
    );
    shown += page.length;
    button.textContent = `Show more (${count(items.length - shown)} left)`;
    button.hidden = shown === items.length;
  }
  more(size);
  return button;
}

// Each column has a `title` and a `cell(row)`, and can be sorted if it has a `key(row)`.
function table(columns, rows, row = () => ({})) {
  const holder = div("");
  function draw(sortedBy, sign) {
    const key = sortedBy?.key;
    const compare = (a, b) => sign * (key(a) > key(b) ? -1 : key(a) < key(b) ? 1 : 0);
    const heading = (column) => {
      const isSorted = column === sortedBy;
      const order = isSorted ? (sign > 0 ? "descending" : "ascending") : undefined;
      const onclick = () => draw(column, isSorted ? -sign : 1);
      const title = column.key ? html("button", { onclick }, column.title) : column.title;
      return html("th", { class: column.class, "aria-sort": order }, title);
    };
    const body = html("tbody");
    const cells = (item) =>
      columns.map((each) => html("td", { class: each.class }, each.cell(item)));
    const items = key ? rows.toSorted(compare) : rows;
    const more = paged(body, items, (item) => html("tr", row(item), cells(item)));
    refill(
      holder,
      html("table", {}, html("thead", {}, html("tr", {}, columns.map(heading))), body),
      more,
    );
  }
  draw(null, 1);
  return holder;
}

const kernelSeconds = sum(data.kernels ?? [], (kernel) => kernel.seconds);
const secondsAt = new Map();
for (const { place, seconds } of data.kernels ?? []) {
  if (place) secondsAt.set(`${place}`, (secondsAt.get(`${place}`) ?? 0) + seconds);
}
