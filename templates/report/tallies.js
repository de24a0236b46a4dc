// Counts of results by status, and the ways to show them.
class Tally {
  counts = STATUSES.map(() => 0);
  outOfScope = 0;
  failing = 0;
  runningLowered = 0;

  constructor(results) {
    for (const result of results) {
      this.counts[result.gravity]++;
      if (result.isOutOfScope) this.outOfScope++;
      if (result.isFailing) this.failing++;
      if (result.runsLowered) this.runningLowered++;
    }
  }

  of(...statuses) { return statuses.reduce((sum, status) => sum + this.counts[STATUSES.indexOf(status)], 0); }
  get inScope() { return this.of(...STATUSES) - this.outOfScope; }
  get sound() { return this.of("pass", "differs", ...FAILING) - this.failing; }
  get declined() { return this.of("unsupported"); }
  get statuses() { return STATUSES.filter((status) => this.of(status)); }
  get skipped() { return this.of("skipped") - this.outOfScope; }

  get inWords() {
    const lowered = this.runningLowered ? ` (${figure(this.runningLowered)} of them run at an earlier opset)` : "";
    return this.statuses.map((status) => `${figure(this.of(status))} ${status}${status === "unsupported" ? lowered : ""}`).join(", ");
  }

  // The gravest failure. Without one, "partial" if only some cases are declined or skipped.
  get standing() {
    if (this.failing) return this.statuses[0];
    if (this.sound && (this.declined || this.skipped)) return "partial";
    if (this.declined) return this.skipped ? "skipped" : "unsupported";
    return this.of("pass") ? "pass" : this.statuses[0];
  }
}

function bar(tally) {
  const made = having(element("div.bar"), { title: tally.inWords });
  for (const status of ["pass", ...STATUSES.filter((each) => each !== "pass")]) {
    const count = status === "skipped" ? tally.skipped : tally.of(status);
    if (count > 0) made.appendChild(element(`span.${status}`)).style.flexGrow = count;
  }
  return made;
}

function tile(title, tone, number, ...remarks) {
  return element("div.tile", element("div.quiet", title), element(`div.number.${tone}`, number),
    ...remarks.filter(Boolean).map((remark) => element("div.remark", remark)));
}
