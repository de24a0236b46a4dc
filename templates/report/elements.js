// Small parts of the page. Strings only ever become text nodes, never markup.
const MEANINGS = {
  wrong: "a result that the case's rule does not accept",
  crash: "died",
  timeout: "hung",
  error: "raised",
  imprecise: "inside either onnx-conform's bound or onnx's tolerance, but not both; or an integer kernel's one step off",
  differs: "another answer where the spec gives none",
  unsupported: "declined",
  skipped: "not run",
};

const byId = (id) => document.getElementById(id);
const numberFormat = new Intl.NumberFormat("en");
const figure = (count) => numberFormat.format(count);
const plural = (count, noun) => `${figure(count)} ${noun}${count === 1 ? "" : "s"}`;
const moment = (started) => started.replace(/T(\d\d:\d\d):[\d.]+(\+00:00|Z)$/, " $1 UTC");

function element(tagAndClasses, ...children) {
  const [tag, ...classes] = tagAndClasses.split(".");
  const made = document.createElement(tag);
  if (classes.length) made.className = classes.join(" ");
  made.append(...children.filter(Boolean));
  return made;
}

const button = (classes, onclick, ...children) => Object.assign(element(`button.${classes}`, ...children), { onclick });
const mark = (status) => element(`span.mark.${status}`, data.marks[status]);
const badge = (status) => element("span.badge", mark(status), status);
const breakable = (id) => id.split(/(?<=[/_])/).flatMap((part) => [part, element("wbr")]);
const caseLink = (result) => button("link.id", () => showDetails(result.case, result.run), ...breakable(result.case.id));

function transition(result) {
  if (result.change === "removed") return `was ${result.status}`;
  if (result.isFlaky) return explanationOf(result).attempts;
  return result.before && result.before !== result.status ? `${result.before} \u2192 ${result.status}` : result.status;
}

function tags(result) {
  const change = { regressions: "regression", fixes: "fixed", other: result.before === result.status ? "another kind of mismatch" : `was ${result.before}` }[result.change];
  const names = [change ?? result.change, result.isUnexpected && "unexpected", result.isFlaky && "flaky"];
  return names.filter(Boolean).map((name) => element("span.tag", name));
}
