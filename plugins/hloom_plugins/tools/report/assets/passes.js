// Each run of a pass, with its time and its diff.

function passesSection(section) {
  const runs = data.passes;
  const slowest = most(runs, (run) => run.seconds);
  const list = div("scroll pass-list");
  const pane = div("column");
  const onlyChanges = html("input", { type: "checkbox", onchange: drawList });
  let selected = runs.find((run) => run.changed) ?? runs[0];

  const listed = () => runs.filter((run) => run.changed || !onlyChanges.checked);
  const open = (run) => location.replace(`#passes/${runs.indexOf(run)}`);
  const edits = (run) =>
    run.changed
      ? [span("good", `+${count(run.added)} `), span("hot", `−${count(run.removed)}`)]
      : "";
  const name = (run) => [run.pipeline !== "main" && span("faint", `${run.pipeline} / `), run.name];
  const columns = [
    { title: "Pass", cell: name, key: (run) => -runs.indexOf(run) },
    {
      title: "Time",
      class: "number",
      key: (run) => run.seconds,
      cell: (run) => bar(run.seconds / slowest, time(run.seconds)),
    },
    { title: "Lines", class: "number", cell: edits, key: (run) => run.added + run.removed },
    { title: "Size after", class: "number", cell: (run) => count(run.instructions) },
  ];

  function drawList() {
    const row = (run) => ({
      class: [run.changed ? "" : "idle", run === selected ? "selected" : ""].join(" "),
      "data-run": runs.indexOf(run),
      onclick: () => open(run),
    });
    refill(list, table(columns, listed(), row));
  }

  function drawDiff() {
    const body = div("scroll diff");
    const filter = searchBox("Filter lines", draw);
    function draw() {
      const wanted = filter.value.toLowerCase();
      const lines = selected.diff.filter((line) => line.toLowerCase().includes(wanted));
      const holder = div("");
      const more = paged(holder, lines, (_, i) => diffLine(lines, i));
      const quiet = selected.changed
        ? "It changed no instruction, or left a cycle."
        : "It changed nothing.";
      refill(
        body,
        holder,
        more,
        !selected.diff.length && note(quiet),
        selected.omitted > 0 && note(`${count(selected.omitted)} more lines are left out.`),
      );
    }
    draw();
    filter.classList.add("last");
    const about = span("faint", `${selected.help} (plugin ${selected.plugin})`);
    refill(pane, div("tools", html("h2", {}, selected.name), about, filter), body);
  }

  addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const row = list.querySelector(".selected");
    const next = step > 0 ? row?.nextElementSibling : row?.previousElementSibling;
    if (section.hidden || !step || !next) return;
    event.preventDefault();
    next.click();
    next.scrollIntoView({ block: "nearest" });
  });

  if (!selected) return void section.append(note("No pass ran."));
  const hint = span("faint", "↑ and ↓ move through the passes.");
  section.append(
    div("tools", html("label", {}, onlyChanges, " Only those that changed something"), hint),
    div("split", list, pane),
  );
  drawList();
  return ([number]) => {
    selected = runs[number] ?? selected;
    for (const row of list.querySelectorAll("[data-run]")) {
      row.classList.toggle("selected", runs[row.dataset.run] === selected);
    }
    drawDiff();
  };
}

// Where an instruction was changed, marks the words that its other version lacks.
function diffLine(lines, i) {
  const [mark, text] = [lines[i][0], lines[i].slice(1)];
  if (mark === "~") return div("gap");
  const kind = { "+": "added", "-": "removed", " ": "context", "@": "title" }[mark];
  const other = { "-": lines[i + 1], "+": lines[i - 1] }[mark];
  const nameOf = (line) =>
    line
      .slice(1)
      .replace(/^ROOT /, "")
      .split(" ", 1)[0];
  let content = text;
  if (other && other[0] === (mark === "+" ? "-" : "+") && nameOf(other) === nameOf(lines[i])) {
    const words = (line) => line.slice(1).split(/(\[[\d,]*\]|\{[\d,]*\}|[\s(),=]+)/);
    const known = new Set(words(other));
    content = words(lines[i]).map((word) => (known.has(word) ? word : html("mark", {}, word)));
  }
  return html("pre", { class: `line ${kind}` }, `${mark} `, content);
}
