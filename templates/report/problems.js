// Failures, grouped by cause.
const GROUPS = { regressions: "Regressions", unexpected: "Unexpected failures", known: "Known failures" };

function problemWith(key, backend) {
  return (backend ? [runNamed(backend)] : runs).flatMap((run) => run.problems).find((problem) => problem.key === key);
}

function problemItem(problem) {
  const { reason, subject, results } = problem, [smallest] = results, { message } = explanationOf(smallest);
  const blames = distinct(results.map((result) => explanationOf(result).blame));
  const statuses = distinct(results.map((result) => result.status));
  const before = problem.group === "regressions" ? `${distinct(results.map((result) => result.before)).join(" or ")} \u2192 ` : "";
  const all = listLink(smallest.run, { problem: problem.key }, plural(results.length, "case"));
  return element("li", mark(smallest.status),
    element("div.cause", reason || subject),
    element("div.quiet", ...separated([all, before + statuses.join(" or "), reason && subject, blames.length === 1 && blames[0]], " \u00b7 ")),
    element("div", caseLink(smallest)),
    message && element("div.message", message));
}

function amountOf(problems) {
  const total = problems.reduce((sum, problem) => sum + problem.results.length, 0);
  return `${plural(problems.length, "problem")}, ${plural(total, "case")}`;
}

function groupHeading(run, group, problems) {
  const hasRegressions = group !== "regressions" && run.changes.regressions.length;
  const title = hasRegressions ? `Other ${GROUPS[group].toLowerCase()}` : GROUPS[group];
  return element("h3", title, " ", element("small", amountOf(problems)));
}

function backendChoices(chosen, keys) {
  return runs.length > 1 && element("div.choices", ...runs.map((run) => choiceLink({ ...keys, backend: run.name }, run === chosen, run.title)));
}

function drawProblems(view) {
  const [run] = shownRuns(), groups = groupedBy(run.problems, (problem) => problem.group);
  const { shown, pager } = paged(place.group ? groups.get(place.group) ?? [] : run.problems);
  const choice = (group, label, problems) => (
    choiceLink({ ...place, group, page: "" }, group === place.group, `${label} (${figure(problems.length)})`)
  );
  fill(view, backendChoices(run, { view: "problems" }), element("div.card",
    heading(`Problems of ${run.title}`),
    element("p.quiet", "Failures that the config expects are grouped by its reason, and others by operator and symptom. ",
      "Each problem names its smallest case. ", link({ view: "support", backend: nameOf(run) }, "Support"), " has what is merely declined."),
    groups.size > 1 && element("div.choices", choice(undefined, "All", run.problems),
      ...[...groups].map(([group, problems]) => choice(group, GROUPS[group], problems))),
    !shown.length && element("p.empty", "There are none."),
    ...[...groupedBy(shown, (problem) => problem.group)].map(([group, problems]) => (
      element("section", groupHeading(run, group, groups.get(group)), element("ul.problems", ...problems.map(problemItem)))
    )),
    pager));
}
