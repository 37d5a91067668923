// The panel beside the graph: all about one instruction.

const KINDS = [
  "parameter",
  "product",
  "fusion",
  "reduction",
  "elementwise",
  "movement",
  "copy",
  "view",
  "control",
];
const SMALL_BODY = 30;

function instructionList(title, stage, places, numbered) {
  const holder = div("");
  const more = paged(
    holder,
    places,
    (place, i) => {
      const node = nodeAt(place, stage);
      return div(
        "row mono",
        numbered && `${i}: `,
        link(place, node.name, stage),
        " ",
        span(node.permuted ? "hot" : "faint", node.shape.slice(0, 200)),
      );
    },
    40,
  );
  return places.length > 0 && [html("h3", {}, title), holder, more];
}

function callers(stage, number) {
  const places = data.graphs[stage].computations.flatMap(({ nodes }, c) =>
    nodes.flatMap((node, i) => (node.calls?.includes(number) ? [[c, i]] : [])),
  );
  return instructionList("This computation is called by", stage, places);
}

function legend(stage, number) {
  const { title, nodes } = data.graphs[stage].computations[number];
  return [
    html("h2", {}, title),
    div(
      "faint",
      `${count(nodes.length)} instructions. Click one to inspect it. Drag to move, and Ctrl + wheel to zoom.`,
    ),
    callers(stage, number),
    html("h3", {}, "Colours"),
    div(
      "legend",
      KINDS.map((kind) => span(kind, kind)),
    ),
    html(
      "p",
      {},
      "A shape ",
      span("hot", "in this colour"),
      " is not row-major. Constants are listed by " +
        "position in the boxes that read them, as are operands too far up (↑) for an arrow.",
    ),
  ];
}

function calledBody(stage, number) {
  const { title, nodes, arrows, size, root } = data.graphs[stage].computations[number];
  const heading = html(
    "h3",
    {},
    "Calls ",
    link([number, root], title.split(",")[0], stage),
    ` (${count(nodes.length)} instructions)`,
  );
  if (nodes.length > SMALL_BODY) return heading;
  return [
    heading,
    svg(
      "svg",
      { viewBox: `0 0 ${size.join(" ")}`, width: size[0] },
      arrows.map((arrow) => drawArrow(arrow, "")),
      nodes.map((node, i) => node.box && drawNode(stage, [number, i], "")),
    ),
  ];
}

function inspect(stage, place) {
  const [number, position] = place;
  const { nodes, root } = data.graphs[stage].computations[number];
  const node = nodes[position];
  const users = nodes.flatMap((user, i) => (user.operands.includes(position) ? [[number, i]] : []));
  const seconds = stage === 0 && secondsAt.get(`${place}`);
  return [
    html("h2", {}, node.name, position === root && span("faint", " (the root)")),
    seconds > 0 &&
      div(
        "hot",
        `${time(seconds)} a call, ${percent(seconds / kernelSeconds)} of the kernels' time`,
      ),
    html("h3", {}, "HLO"),
    html("pre", {}, node.text),
    node.source?.length > 0 && [html("h3", {}, "Source"), html("pre", {}, node.source.join("\n"))],
    instructionList(
      "Operands",
      stage,
      node.operands.map((i) => [number, i]),
      true,
    ),
    instructionList("Users", stage, users),
    callers(stage, number),
    node.calls?.map((callee) => calledBody(stage, callee)),
  ];
}
