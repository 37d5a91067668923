// The sections that are one table each: convolutions, kernels and flags.

function filteredTable(section, summary, columns, rows, textOf) {
  const body = div("scroll");
  const filter = searchBox("Filter", draw);
  function draw() {
    const wanted = filter.value.toLowerCase();
    refill(
      body,
      table(
        columns,
        rows.filter((row) => textOf(row).toLowerCase().includes(wanted)),
      ),
    );
  }
  draw();
  section.append(div("tools", filter, span("faint", summary)), body);
}

function offers({ offered, chosen }) {
  const figure = (each) => (each.fault ? Infinity : (each.seconds ?? each.cycles ?? Infinity));
  const [cycles, seconds] = [most(offered, (x) => x.cycles), most(offered, (x) => x.seconds)];
  return div(
    "offers",
    offered
      .toSorted((a, b) => figure(a) - figure(b))
      .map((each) => [
        each.name === chosen
          ? span("mono picked good", `✓ ${each.name}`)
          : span("mono", `\u00a0 ${each.name}`),
        each.cycles
          ? bar(
              each.cycles / cycles,
              scaled(each.cycles, 1000, ["", "k", "M", "G", "T"]) + " cycles",
            )
          : span(""),
        each.seconds === null
          ? span("faint number", "not timed")
          : bar(each.seconds / seconds, time(each.seconds)),
        span("faint number", each.scratch > 0 && bytes(each.scratch)),
        span("hot wrap", each.fault && `Dropped: ${each.fault}`),
      ]),
  );
}

function convolutionsSection(section) {
  const choices = data.convolutions;
  if (!choices.length)
    return void section.append(note("No algorithm was picked for any convolution."));
  const spent = (choice) => sum(choice.places, (place) => secondsAt.get(`${place}`) ?? 0);
  const kernels = ({ places, names }) =>
    places.length
      ? places.map((place) => div("", link(place, nodeAt(place).name)))
      : names.map((name) => div("mono", name));
  const shapes = (choice) => [div("", choice.window), div("faint", choice.kind)];
  const columns = [
    { title: "Kernels", cell: kernels, key: (choice) => -choices.indexOf(choice) },
    {
      title: "Their time",
      class: "number",
      key: spent,
      cell: (choice) => spent(choice) > 0 && time(spent(choice)),
    },
    { title: "Convolution", cell: shapes },
    {
      title: "Input, filter, output",
      cell: (choice) => Object.values(choice.shapes).map((shape) => div("mono", shape)),
    },
    { title: "Choice", cell: (choice) => choice.reason },
    {
      title: "Algorithms, with estimate, time alone and scratch",
      cell: offers,
      key: (choice) => choice.chosen,
    },
  ];
  const calls = sum(choices, (choice) => choice.names.length);
  const advice = choices.some((choice) => choice.reason === "estimated")
    ? " A back end's autotune level, such as --xla_cpu_autotune_level=1, times the algorithms."
    : "";
  filteredTable(
    section,
    `Calls: ${count(calls)}. Distinct kinds: ${count(choices.length)}.${advice}`,
    columns,
    choices,
    (choice) =>
      [
        choice.names,
        choice.places.map((place) => nodeAt(place).name),
        choice.window,
        choice.kind,
        Object.values(choice.shapes),
        choice.chosen,
      ].join(" "),
  );
}

function kernelsSection(section) {
  const { kernels } = data;
  if (!kernels.length) {
    return void section.append(
      note("There is no profile: the program was not run, or its back end times no kernel."),
    );
  }
  const figure = (title, name, cell) => ({
    title,
    class: "number",
    key: (row) => row[name] ?? 0,
    cell: (row) => row[name] !== null && cell(row[name]),
  });
  const does = (row) => (row.place && nodeAt(row.place).lines?.[1]) ?? "";
  const columns = [
    { title: "Kernel", cell: (row) => link(row.place, row.name), key: (row) => row.name },
    figure("Time", "seconds", (seconds) => bar(seconds / kernels[0].seconds, time(seconds))),
    figure("Share", "seconds", (seconds) => percent(seconds / kernelSeconds)),
    figure("Runs", "runs", count),
    figure("GFLOP/s", "gigaflops", (rate) => rate.toFixed(1)),
    figure("GB/s", "gigabytes", (rate) => rate.toFixed(1)),
    { title: "Result", cell: (row) => span("mono", row.result) },
    { title: "Operation", cell: (row) => span("mono", does(row)), key: does },
    { title: "Source ops", class: "wrap", cell: (row) => span("faint", row.source) },
  ];
  const summary =
    "Means for one call. Rates go by the HLO, so Winograd can show more than the machine's peak.";
  filteredTable(section, summary, columns, kernels, (row) =>
    [row.name, row.result, row.source, does(row)].join(" "),
  );
}

function flagsSection(section) {
  if (!data.flags.length) return void section.append(note("Every flag has its default."));
  const columns = ["Flag", "Value", "Set by", "Meaning"].map((title, i) => ({
    title,
    class: i === 3 ? "wrap" : undefined,
    cell: (flag) => span(i < 2 ? "mono" : "", flag[i]),
  }));
  section.append(div("scroll", table(columns, data.flags)));
}
