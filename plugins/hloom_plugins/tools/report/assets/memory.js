// Memory over time: how much is alive at each step, and where in the arena it lies.

const AXIS = 70;

function liveBytes({ steps, buffers }) {
  const live = new Array(steps.length + 1).fill(0);
  for (const { span, size } of buffers) {
    live[span[0]] += size;
    live[span[1] + 1] -= size;
  }
  for (let i = 1; i < live.length; i++) live[i] += live[i - 1];
  return live.slice(0, -1);
}

// A canvas with steps across and bytes upwards. `draw` gets a function that fills a block of both.
function memoryChart(heightShare, draw, onPoint) {
  const { steps, arena } = data.memory;
  const canvas = html("canvas", { class: "chart", onpointermove: point, onclick: point });
  let across, up, floor;
  function point(event) {
    const step = Math.floor((event.offsetX - AXIS) / across);
    if (step in steps) onPoint(step, (floor - event.offsetY) / up, event.type === "click");
  }
  function paint(step) {
    const [width, height] = [
      canvas.clientWidth,
      Math.max(120, Math.round(heightShare * innerHeight)),
    ];
    canvas.style.height = `${height}px`;
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    floor = height - 20;
    [across, up] = [(width - AXIS) / steps.length, (floor - 8) / arena];
    const block = (colour, first, last, offset, size, gap = 0) => {
      context.fillStyle = colour;
      context.fillRect(
        AXIS + first * across,
        floor - (offset + size) * up,
        Math.max(1, (last + 1 - first) * across - gap),
        Math.max(1, size * up - gap),
      );
    };
    const label = (text, x, y, textAlign) =>
      Object.assign(context, { font: "11px system-ui", fillStyle: "#808896", textAlign }).fillText(
        text,
        x,
        y,
      );
    for (
      let level = 0;
      level <= arena;
      level += 2 ** Math.max(0, Math.ceil(Math.log2(arena / 5)))
    ) {
      block("#80889640", 0, steps.length - 1, level, 0);
      label(bytes(level), AXIS - 6, floor - level * up + 4, "right");
    }
    const every = 10 ** Math.max(0, Math.ceil(Math.log10(steps.length / 20)));
    for (let i = 0; i < steps.length; i += every)
      label(i, AXIS + (i + 0.5) * across, height - 5, "center");
    draw(block);
    block("#80889650", step, step, 0, arena);
  }
  return { canvas, paint };
}

function memorySection(section) {
  const { memory } = data;
  if (!memory) return void section.append(note("There is no buffer plan."));
  const { steps, buffers, totals } = memory;
  const summary =
    `Arena ${bytes(memory.arena)}. Outside it: arguments ${bytes(totals.parameter)}, ` +
    `results ${bytes(totals.result)}, constants ${bytes(totals.constant)}, packed weights ${bytes(totals.packed)}.`;
  section.append(div("tools", summary));
  if (!buffers.length) return void section.append(note("The program has no temporaries."));

  const live = liveBytes(memory);
  const peak = live.indexOf(most(live, (size) => size));
  let step = peak,
    pointed = null;
  const isAlive = ({ span }) => span[0] <= step && step <= span[1];
  const charts = [
    memoryChart(
      0.2,
      (block) =>
        live.forEach((size, i) => block(i === peak ? "#d9542b" : "#5b8fe0", i, i, 0, size, 1)),
      (at, _, isClick) => point(at, null, isClick),
    ),
    memoryChart(
      0.32,
      (block) =>
        buffers.forEach((buffer) => {
          const colour = buffer === pointed ? "#d9542b" : isAlive(buffer) ? "#2f6fd6" : "#5b8fe080";
          block(colour, ...buffer.span, buffer.offset, buffer.size, 1);
        }),
      point,
    ),
  ];
  const details = div("alive");
  const columns = [
    {
      title: "Buffer",
      cell: (buffer) => [link(buffer.place, buffer.name), buffer === pointed && span("hot", " ◀")],
    },
    { title: "Size", class: "number", cell: (buffer) => bytes(buffer.size) },
    { title: "Offset", class: "number", cell: (buffer) => count(buffer.offset) },
    { title: "Steps", class: "number", cell: (buffer) => buffer.span.join(" to ") },
    {
      title: "First value",
      class: "wrap",
      cell: (buffer) => span("mono faint", buffer.shape),
    },
  ];

  function point(at, offset, isClick) {
    const before = [step, pointed];
    step = at;
    pointed =
      offset !== null &&
      buffers.find((x) => isAlive(x) && x.offset <= offset && offset < x.offset + x.size);
    const place = (pointed || steps[step]).place;
    if (isClick && place) location.hash = addressOf(place);
    else if (before[0] !== step || before[1] !== pointed) paint();
  }

  function paint() {
    if (section.hidden) return;
    for (const chart of charts) chart.paint(step);
    refill(
      details,
      html(
        "h3",
        {},
        `Step ${step}, `,
        link(steps[step].place, steps[step].name),
        `: ${bytes(live[step])} alive`,
        step === peak && ", the peak",
      ),
      table(
        columns,
        buffers.filter(isAlive).sort((a, b) => b.size - a.size),
      ),
    );
  }

  section.append(
    div(
      "scroll charts",
      html(
        "h3",
        {},
        `Temporaries alive at each step. The peak is ${bytes(live[peak])}. A loop's steps come once.`,
      ),
      charts[0].canvas,
      html(
        "h3",
        {},
        "Where they lie in the arena. Point at a step for its buffers, and click to see one in the graph.",
      ),
      charts[1].canvas,
      details,
    ),
  );
  addEventListener("resize", paint);
  return paint;
}
