// One backend's headline, and what changed since its baseline.
function counts(run) {
  const totals = STATUSES.map(() => 0);
  for (const result of run.results) if (result.change !== "removed") totals[result.gravity]++;
  const bar = element("div.bar"), buttons = element("div.counts");
  STATUSES.forEach((status, gravity) => {
    if (!totals[gravity]) return;
    bar.appendChild(element(`span.${status}`)).style.flexGrow = totals[gravity];
    buttons.append(button("plain", () => explore(run, { status }), mark(status), ` ${figure(totals[gravity])} ${status}`));
  });
  return [bar, buttons];
}

function problemItem(run, [title, rows]) {
  const smallest = run.results[rows[0]];
  const { message, reason, blame } = explanationOf(smallest);
  const showAll = () => {
    const members = new Set(rows);
    explore(run, {}, { label: string(title), has: (result) => result.run === run && members.has(result.row) });
  };
  return element("li",
    element("div", mark(smallest.status), " ", element("b", string(title)), " ", transition(smallest), ", ",
      button("link", showAll, plural(rows.length, "case")), element("span.quiet", rows.length > 1 ? ", the smallest " : " "),
      caseLink(smallest)),
    message && element("div.message", message),
    blame && element("div.message", blame),
    reason && !smallest.isUnexpected && element("div.message", `known: ${reason}`));
}

function resultItem(run, row) {
  const result = run.results[row];
  return element("li", mark(result.status), " ", caseLink(result), " ", element("span.quiet", transition(result)));
}

function group(heading, amount, items, draw, isOpen) {
  if (!items.length) return null;
  const list = element("ul");
  const more = button("link.more", () => extend(50));
  function extend(count) {
    list.append(...items.slice(list.children.length, list.children.length + count).map(draw));
    more.textContent = `Show more (${figure(items.length - list.children.length)} left)`;
    more.hidden = list.children.length === items.length;
  }
  extend(4);
  const summary = element("summary", element("b", heading), " ", element("span.quiet", amount));
  return Object.assign(element("details", summary, list, more), { open: isOpen });
}

function groups(run) {
  const { regressions, unexpected, known } = run.problems;
  const grouped = (heading, problems, isOpen) => {
    const total = problems.reduce((sum, [, rows]) => sum + rows.length, 0);
    const amount = `${plural(problems.length, "problem")}, ${plural(total, "case")}`;
    return group(heading, amount, problems, (problem) => problemItem(run, problem), isOpen);
  };
  const listed = (heading, rows) => group(heading, plural(rows.length, "case"), rows, (row) => resultItem(run, row), false);
  return [
    grouped("Regressions", regressions, true),
    listed("Fixed", run.changes.fixes),
    grouped(regressions.length ? "Other unexpected failures" : "Unexpected failures", unexpected, !regressions.length),
    listed("Unexpected passes", run.unexpectedPasses),
    listed("Cases added", run.changes.added),
    listed("Cases removed", run.changes.removed),
    listed("Cases that changed, and are not compared", run.changes.changed),
    listed("Other changes of status", run.changes.other),
    listed("Flaky", run.flaky),
    grouped("Known failures", known, !regressions.length && !unexpected.length),
  ];
}

function summary(run) {
  const isAlarming = !run.isComplete || run.unexpected.length || run.changes.regressions.length;
  const baseline = run.baseline && `Compared with ${[run.baseline.title, moment(run.baseline.started)].filter(Boolean).join(", ")}`;
  const facts = element("p.quiet", [moment(run.started), run.options].filter(Boolean).join(" \u00b7 "));
  facts.title = run.versions;
  const heading = element("div", element("h2", run.title), element("p.headline", run.headline), facts,
    baseline && element("p.quiet", baseline));
  return element(`section.card.summary.${isAlarming ? "alarming" : "calm"}`,
    element("header", heading, trend(run)), ...counts(run), ...groups(run));
}
