// The graph. Only the part near the window is in the document, so its size does not matter.

const LINE = 14;
const ZOOMS = [0.1, 2];
const slowestKernel = most([...secondsAt.values()], (seconds) => seconds);

function drawArrow([, , points], classes) {
  let path = `M${points[0]}`;
  for (let i = 1; i < points.length; i++) {
    const [[x0, y0], [x1, y1]] = [points[i - 1], points[i]];
    path += x0 === x1 ? `V${y1}` : `C${x0},${(y0 + y1) / 2} ${x1},${(y0 + y1) / 2 - 4} ${x1},${y1}`;
  }
  return svg("path", { class: `arrow ${classes}`, d: `${path}m-3.5,-5l3.5,5l3.5,-5` });
}

function drawNode(stage, place, classes) {
  const node = nodeAt(place, stage);
  const [x, y, width, height] = node.box;
  const styles = ["name", "", node.permuted ? "permuted" : ""];
  const seconds = stage === 0 && secondsAt.get(`${place}`);
  const attributes = { class: `node ${node.kind} ${classes}`, transform: `translate(${x},${y})` };
  return svg(
    "g",
    { ...attributes, "data-place": place.join("/") },
    svg("rect", { width, height, rx: 5 }),
    node.lines.map((line, i) =>
      svg("text", { x: 8, y: LINE * (i + 1), class: styles[i] ?? "operand" }, line),
    ),
    seconds > 0 && [
      svg("rect", {
        class: "heat",
        x: 4,
        y: height - 4,
        height: 3,
        width: ((width - 8) * seconds) / slowestKernel,
      }),
      svg("text", { class: "time", x: width, y: -3, "text-anchor": "end" }, time(seconds)),
    ],
  );
}

function graphSection(section) {
  let stage,
    number,
    computation,
    selected,
    matches = [];
  let zoom = 1,
    painted = null,
    dragged = 0;

  const picture = svg("svg", { role: "img", "aria-label": "The instructions of a computation" });
  const canvas = html(
    "div",
    { class: "scroll canvas", onscroll: () => paint(), tabindex: 0 },
    picture,
  );
  const inspector = div("scroll inspector");
  const [overview, window_] = [html("canvas"), div("")];
  const minimap = html(
    "div",
    { class: "minimap", onpointerdown: jump, onpointermove: jump },
    overview,
    window_,
  );
  const go = (...parts) => (location.hash = ["graph", ...parts].join("/"));
  const stages = html(
    "select",
    { "aria-label": "Stage", onchange: () => go(stages.value, 0) },
    data.graphs.map((graph, i) => html("option", { value: i }, graph.stage)),
  );
  const choice = html("select", {
    "aria-label": "Computation",
    onchange: () => go(stage, choice.value),
  });
  const search = searchBox("Find a name, op or source", find);
  const found = span("faint found");
  const button = (text, title, onclick) => html("button", { title, onclick }, text);
  const fit = () => Math.min(1, canvas.clientWidth / computation.size[0]);
  section.append(
    div(
      "tools",
      stages,
      choice,
      search,
      found,
      span(
        "last",
        button("−", "Zoom out", () => zoomTo(zoom / 1.4)),
        " ",
        button("+", "Zoom in", () => zoomTo(zoom * 1.4)),
        " ",
        button("Fit", "Fit the width", () => zoomTo(fit())),
      ),
    ),
    div("split", minimap, canvas, inspector),
  );

  function paint(force) {
    if (section.hidden) return;
    const [x, y] = [canvas.scrollLeft / zoom, canvas.scrollTop / zoom];
    const [width, height] = [canvas.clientWidth / zoom, canvas.clientHeight / zoom];
    window_.style.top = percent(y / computation.size[1]);
    window_.style.height = percent(Math.min(1, height / computation.size[1]));
    if (!force && Math.abs(x - painted[0]) < width / 2 && Math.abs(y - painted[1]) < height / 2)
      return;
    painted = [x, y];
    const isNear = (left, top, right, bottom) =>
      right > x - width && left < x + 2 * width && bottom > y - height && top < y + 2 * height;
    const arrows = computation.arrows.filter(([, , points]) => {
      const [[x0, y0], [x1, y1]] = [points[0], points.at(-1)];
      return isNear(Math.min(x0, x1) - width, y0, Math.max(x0, x1) + width, y1);
    });
    const marked = new Set(matches.filter((place) => place[0] === number).map((place) => place[1]));
    const state = (i) => (i === selected ? "selected" : marked.has(i) ? "match" : "");
    refill(
      picture,
      arrows.map((arrow) => drawArrow(arrow, arrow.includes(selected) ? "selected" : "")),
      computation.nodes.map(
        ({ box }, i) =>
          box &&
          isNear(box[0], box[1], box[0] + box[2], box[1] + box[3]) &&
          drawNode(stage, [number, i], state(i)),
      ),
    );
  }

  function paintOverview() {
    const [width, height] = [minimap.clientWidth, minimap.clientHeight];
    const context = Object.assign(overview, { width, height }).getContext("2d");
    const [across, down] = [width / computation.size[0], height / computation.size[1]];
    computation.nodes.forEach(({ box }, i) => {
      const heat = (stage === 0 && secondsAt.get(`${[number, i]}`)) / slowestKernel;
      context.fillStyle = heat ? `rgba(215, 70, 30, ${0.15 + 0.85 * heat})` : "#8890a070";
      if (box)
        context.fillRect(
          box[0] * across,
          box[1] * down,
          Math.max(1, box[2] * across),
          Math.max(1, box[3] * down),
        );
    });
  }

  function jump(event) {
    if (!event.buttons) return;
    const share = (event.clientY - minimap.getBoundingClientRect().top) / minimap.clientHeight;
    canvas.scrollTop = share * computation.size[1] * zoom - canvas.clientHeight / 2;
  }

  // The point (x, y) of the window stays where it is.
  function zoomTo(wanted, x = canvas.clientWidth / 2, y = canvas.clientHeight / 2) {
    const [left, top] = [(canvas.scrollLeft + x) / zoom, (canvas.scrollTop + y) / zoom];
    zoom = Math.min(Math.max(wanted, ZOOMS[0]), ZOOMS[1]);
    const [width, height] = computation.size;
    fill(
      picture,
      { viewBox: `0 0 ${width} ${height}`, width: width * zoom, height: height * zoom },
      [],
    );
    canvas.scrollTo(left * zoom - x, top * zoom - y);
    paint(true);
  }

  function reveal([x, y, width, height]) {
    const [left, top] = [x * zoom - canvas.scrollLeft, y * zoom - canvas.scrollTop];
    const [spareX, spareY] = [
      canvas.clientWidth - width * zoom,
      canvas.clientHeight - height * zoom,
    ];
    if (left < 0 || left > spareX || top < 0 || top > spareY) {
      canvas.scrollBy(left - spareX / 2, top - spareY / 2);
    }
  }

  function find() {
    const wanted = search.value.toLowerCase();
    const hits = (test) =>
      data.graphs[stage].computations.flatMap(({ nodes }, c) =>
        nodes.flatMap((node, i) => (test(node) ? [[c, i]] : [])),
      );
    const isNamed = (node) => node.name.toLowerCase() === wanted;
    const mentions = (node) =>
      `${node.text} ${node.lines} ${node.source}`.toLowerCase().includes(wanted);
    matches = wanted ? [...hits(isNamed), ...hits((node) => !isNamed(node) && mentions(node))] : [];
    found.textContent = wanted && `${count(matches.length)} found; Enter goes to the next`;
    paint(true);
  }

  search.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !matches.length) return;
    const now = matches.findIndex((place) => place[0] === number && place[1] === selected);
    go(stage, ...matches[(now + 1) % matches.length]);
  });
  canvas.addEventListener(
    "wheel",
    (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      const { left, top } = canvas.getBoundingClientRect();
      zoomTo(zoom * Math.exp(-event.deltaY / 300), event.clientX - left, event.clientY - top);
    },
    { passive: false },
  );
  canvas.addEventListener("pointerdown", () => (dragged = 0));
  canvas.addEventListener("pointermove", (event) => {
    if (event.buttons !== 1 || event.pointerType !== "mouse") return;
    dragged += Math.hypot(event.movementX, event.movementY);
    canvas.scrollBy(-event.movementX, -event.movementY);
  });
  section.addEventListener("click", (event) => {
    const place = event.target.closest(".node")?.dataset.place;
    if (place && (dragged < 5 || !canvas.contains(event.target))) go(stage, place);
  });
  addEventListener("resize", () => section.hidden || (paint(true), paintOverview()));

  return ([wantedStage = stage ?? 0, wantedNumber = number ?? 0, position = selected]) => {
    const { computations } = data.graphs[wantedStage] ?? data.graphs[(wantedStage = 0)];
    if (wantedStage !== stage) {
      refill(
        choice,
        computations.map((each, i) => html("option", { value: i }, each.title)),
      );
      search.value = found.textContent = "";
      matches = [];
    }
    const previous = computation;
    [stage, number] = [wantedStage, wantedNumber in computations ? wantedNumber : 0];
    [stages.value, choice.value, computation] = [stage, number, computations[number]];
    const isGiven = location.hash.split("/").length > 3;
    selected =
      computation.nodes[position] && (isGiven || computation === previous) ? position : undefined;
    if (computation !== previous) {
      zoomTo(Math.max(fit(), 0.7));
      canvas.scrollTo(0, 0);
      reveal(computation.nodes.find((node) => node.box).box);
    }
    // A constant has no box of its own, so a reader's will do.
    const reader = () => computation.nodes.find((x) => x.box && x.operands.includes(selected));
    const box = computation.nodes[selected]?.box ?? reader()?.box;
    if (box) reveal(box);
    paint(true);
    paintOverview();
    refill(
      inspector,
      selected === undefined ? legend(stage, number) : inspect(stage, [number, selected]),
    );
    inspector.scrollTop = 0;
  };
}
