// All that is known of one case, drawn when it is asked for.
const shellWord = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

function copyable(command) {
  const code = element("code", command);
  const copy = button("copy", async () => {
    getSelection().selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(command);
      copy.textContent = "Copied";
    } catch {
      copy.textContent = "Selected"; // pages served over plain HTTP have no clipboard
    }
  }, "Copy");
  return element("div.command", code, copy);
}

// Excerpts of the same elements share a table, so that a row reads from input to output.
function valueTables(excerpts) {
  const aligned = new Map();
  for (const excerpt of excerpts) {
    const key = [excerpt.start, excerpt.size, excerpt.elements.length].join();
    aligned.set(key, [...(aligned.get(key) ?? []), excerpt]);
  }
  return [...aligned.values()].map((columns) => {
    const { start, size, elements } = columns[0];
    const headings = columns.map(({ role, name, type }) => (
      element("th", name.startsWith(role) ? name : `${role} ${name}`, element("div.quiet", type))
    ));
    const rows = elements.map((_, at) => element("tr", element("td.quiet", String(start + at)), ...columns.map((column) => (
      element("td", column.marked.includes(at) ? element("mark", column.elements[at]) : column.elements[at])
    ))));
    const extent = element("th.quiet", size > elements.length && `of ${figure(size)}`);
    return element("div.values", element("table", element("tr", extent, ...headings), ...rows));
  });
}

function facts(result) {
  const { message, rule, reason, despite, stage, expected, attempts, worst, blame } = explanationOf(result);
  const needsCaveat = rule?.includes("basis: policy") && !rule.includes("onnx-conform's");
  const entries = {
    Message: message,
    Blame: blame,
    Rule: needsCaveat ? `${rule}. Error bounds of policy cases are onnx-conform's, not the spec's.` : rule,
    "Largest error": worst && `${worst} times its bound`,
    Stage: stage,
    Attempts: attempts,
    Baseline: result.before,
    "Config expects": expected || (result.isUnexpected && "pass"),
    "Config's reason": reason,
    "Run despite": despite,
  };
  const known = Object.entries(entries).filter(([, value]) => value);
  return element("dl", ...known.flatMap(([name, value]) => [element("dt", name), element("dd", value)]));
}

function evidence(result) {
  const found = evidenceOf(result);
  if (!found) return [element("p.quiet", "The page has no room for this case's values and log. They are in the results file.")];
  const titled = (title, parts) => (parts.length ? [element("h4", title), ...parts] : []);
  const hasMarks = found.excerpts.some((excerpt) => excerpt.marked.length);
  return [
    ...titled(hasMarks ? "Values (those marked \u2717 break the rule)" : "Values", valueTables(found.excerpts)),
    ...titled("Notes", found.notes.map((note) => element("p", note))),
    ...titled("Commands", found.commands.map(copyable)),
    ...titled("Log", found.log ? [element("pre", found.log)] : []),
  ];
}

function resultDetails(result) {
  const { backend, feed, transform } = result.run;
  const options = ["--backend", backend, ...(feed === "inputs" ? [] : ["--feed", feed]), ...(transform ? ["--transform", transform] : [])];
  const repro = `onnx-conform repro ${[result.case.id, ...options].map(shellWord).join(" ")}`;
  return element("section", element("h3", result.run.title, " ", badge(result.status), ...tags(result)),
    facts(result), result.change !== "removed" && copyable(repro), ...evidence(result));
}

function showDetails(shownCase, firstRun) {
  const dialog = byId("details");
  const results = shownCase.results.filter(Boolean).sort((a, b) => (b.run === firstRun) - (a.run === firstRun));
  const header = element("header", element("h2.id", shownCase.id), button("close", () => dialog.close(), "Close"));
  dialog.replaceChildren(element("article", header, ...results.map(resultDetails)));
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
  history.replaceState(null, "", `#${new URLSearchParams({ case: shownCase.id })}`.replaceAll("%2F", "/"));
}

function showLinkedCase() {
  const id = new URLSearchParams(location.hash.slice(1)).get("case");
  const linked = cases.find((each) => each.id === id);
  if (linked) showDetails(linked);
}

function setUpDetails() {
  const dialog = byId("details");
  dialog.onmousedown = (event) => { if (event.target === dialog && event.offsetX < 0) dialog.close(); };
  dialog.onclose = () => { if (!dialog.open) history.replaceState(null, "", location.href.split("#")[0]); };
  addEventListener("hashchange", showLinkedCase);
  showLinkedCase();
}
