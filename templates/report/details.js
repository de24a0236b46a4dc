// All that is known of one case, with its backends side by side.
function facts(result) {
  const { rule, reason, despite, stage, expected, attempts, worst, blame } = explanationOf(result), { problem } = result;
  const needsCaveat = rule?.includes("basis: policy") && !rule.includes("onnx-conform's");
  const others = problem && problemLink(problem, plural(problem.results.length, "case"));
  return definitions({
    Rule: needsCaveat ? `${rule}. Error bounds of policy cases are onnx-conform's, not the spec's.` : rule,
    "Largest error": worst && `${worst} times its bound`,
    Stage: stage,
    Blame: blame,
    Attempts: attempts,
    Baseline: result.before,
    "Config expects": expected || (result.isUnexpected && "pass"),
    "Config's reason": !problem?.reason && reason, // or it stands beside the verdict
    "Its problem": others,
    "Run despite": despite,
  });
}

function resultCard(result) {
  return element("section.card.result", element("h3", result.run.title, " ", outcome(result)), facts(result),
    ...(isCurrent(result) ? commandsFor(result) : []),
    evidenceOf(result).isLeftOut && element("p.quiet", "The page has no room for this case's model, values and log. They are in the results file."));
}

function logCard(result) {
  const { notes, commands, log } = evidenceOf(result);
  const titled = (title, parts) => (parts.length ? [element("h4", title), ...parts] : []);
  const parts = [
    ...titled("Notes", notes.map((note) => element("p", note))),
    ...titled("What the backend was asked", commands.map(copyable)),
    ...titled("Log", log ? [element("pre", log)] : []),
  ];
  return parts.length && element("section.card", element("h3", `From ${result.run.title}`), ...parts);
}

function verdictRow(run, result, isLinked) {
  const known = result?.problem?.reason;
  return element(isLinked ? "div.verdict.linked" : "div.verdict", element("b", run.title),
    element("div", outcome(result), ...(result ? tags(result) : [])),
    element("div.said", result && explanationOf(result).message, known && element("div.quiet", `Known: ${known}`)));
}

function stepsFrom(shownCase) {
  const at = place.view === "cases" ? listed.findIndex((result) => result.case === shownCase) : -1;
  const step = (to, label) => at >= 0 && listed[to] && link(
    { ...place, page: to >= PAGE_SIZE && Math.floor(to / PAGE_SIZE) + 1, case: listed[to].case.id, on: nameOf(listed[to].run) }, label);
  return element("div.steps", link(withoutCase(place), `\u2190 ${VIEWS[place.view ?? "summary"].label}`),
    at >= 0 && element("span.quiet", `${figure(at + 1)} of ${figure(listed.length)}`), step(at - 1, "Previous case"), step(at + 1, "Next case"));
}

function missingCase() {
  const name = place.case.split("/").at(-1), alike = cases.filter(({ id }) => id.endsWith(`/${name}`)).slice(0, 10);
  return element("div.card", heading("No such case"),
    element("p", `This report has no case ${quoted(place.case)}. The link may be from a run of other cases.`),
    alike.length && element("p", "These have a name like it:"), ...alike.map(({ results }) => element("p", caseLink(results.find(Boolean)))),
    element("p", link({ view: "cases", q: name }, `Search for ${quoted(name)}`)));
}

function drawDetails(view) {
  const shownCase = cases.find(({ id }) => id === place.case);
  if (!shownCase) return fill(view, stepsFrom(null), missingCase());
  const { id, operator, holds, isGraph, type, opset } = shownCase, linked = runNamed(place.on ?? place.backend);
  const ordered = [...runs].sort((a, b) => (b === linked) - (a === linked));
  const results = ordered.map((run) => shownCase.results[run.number]).filter(Boolean);
  const held = holds.length > (isGraph ? 0 : 1) && element("span", "contains ", ...separated(holds.map((op) => link({ view: "cases", op }, op)), ", "));
  const row = { view: "cases", ...keysOfRow(operator) }, about = [link(row, operator), link({ ...row, type }, type), opset && `opset ${opset}`, held];
  return fill(view, stepsFrom(shownCase),
    element("div.card", having(heading(...breakable(id)), { className: "id" }), element("p.quiet", ...separated(about, " \u00b7 ")),
      element("div.verdicts", ...ordered.map((run) => verdictRow(run, shownCase.results[run.number], runs.length > 1 && run === linked)))),
    element("div.side-by-side", ...results.map(resultCard)),
    element("div.side-by-side", valuesSection(results), modelSection(results)),
    element("div.side-by-side", ...results.map(logCard)));
}
