// The header and the tabs. The address says what is shown, so that links and Back work.

function summary() {
  if (!data.passes) return [];
  const figure = (label, value) => value && div("", html("b", {}, value), span("faint", label));
  const final = data.passes.at(-1)?.instructions ?? data.instructions;
  return [
    figure("back end", data.backend),
    figure("instructions", `${count(data.instructions)} → ${count(final)}`),
    figure("in passes", time(sum(data.passes, (run) => run.seconds))),
    figure("in the back end", data.backendSeconds && time(data.backendSeconds)),
    figure("arena", data.memory && bytes(data.memory.arena)),
    figure(
      `a call, in ${count(data.kernels.length)} kernels`,
      kernelSeconds && time(kernelSeconds),
    ),
  ].filter(Boolean);
}

// A section is built when it is first shown. It may return a function that takes the address.
const builders = data.passes
  ? {
      passes: passesSection,
      graph: graphSection,
      convolutions: convolutionsSection,
      memory: memorySection,
      kernels: kernelsSection,
      flags: flagsSection,
    }
  : { graph: graphSection };
const tabs = Object.entries(builders).map(([name, build]) => ({
  name,
  build,
  anchor: html("a", { href: `#${name}` }, name[0].toUpperCase() + name.slice(1)),
  section: html("section", { "data-tab": name }),
}));

function route() {
  const [name, ...parts] = location.hash.slice(1).split("/");
  const current = tabs.find((tab) => tab.name === name) ?? tabs[0];
  for (const tab of tabs) {
    tab.section.hidden = tab !== current;
    tab.anchor.ariaCurrent = tab === current ? "page" : null;
  }
  current.show ??= current.build(current.section) ?? (() => {});
  current.show(parts.map(Number));
}

document.title = `${data.name} - hloom`;
fill(document.body, {}, [
  html("header", {}, html("h1", {}, data.name), summary()),
  data.error && html("pre", { class: "error", role: "alert" }, data.error),
  html("nav", {}, tabs.length > 1 && tabs.map((tab) => tab.anchor)),
  tabs.map((tab) => tab.section),
]);
addEventListener("hashchange", route);
route();
