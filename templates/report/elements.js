// Small parts of the page. Strings only ever become text nodes, never markup.
const MEANINGS = {
  wrong: "a result that the case's rule does not accept",
  crash: "died",
  timeout: "hung",
  error: "raised an error",
  imprecise: "inside either onnx-conform's bound or onnx's tolerance, but not both; or an integer kernel's one step off",
  differs: "another answer where the spec gives none; fails only a strict run",
  pass: "right",
  unsupported: "declined; not counted as failing",
  skipped: "not run",
};

const byId = (id) => document.getElementById(id);
const numberFormat = new Intl.NumberFormat("en");
const figure = (count) => numberFormat.format(count);
const withFigures = (text) => text.replace(/\b\d{4,}\b/g, (digits) => figure(Number(digits)));
const plural = (count, noun) => `${figure(count)} ${noun}${count === 1 ? "" : "s"}`;
const moment = (started) => started.replace(/T(\d\d:\d\d):[\d.]+(\+00:00|Z)$/, " $1 UTC");
const quoted = (text) => `\u201c${shortened(text, 300)}\u201d`;
const shortened = (text, limit) => (text.length > limit ? `${text.slice(0, limit - 1)}\u2026` : text);
// A message ends with the values or the cause, so it is the middle that goes.
const abridged = (text, limit = 300) => (text.length > limit ? `${text.slice(0, limit / 3)} \u2026 ${text.slice(-2 * limit / 3)}` : text);
// Rounded down, so that only all is 100%.
const percent = (part, whole) => (whole ? `${Math.floor((1000 * part) / whole) / 10}%` : "\u2013");
const naturally = new Intl.Collator("en", { numeric: true }).compare;
const distinct = (items) => [...new Set(items)];
const separated = (parts, separator) => parts.filter(Boolean).flatMap((part, at) => (at ? [separator, part] : [part]));

function groupedBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (groups.has(key)) groups.get(key).push(item); else groups.set(key, [item]);
  }
  return groups;
}

// Children that are false, null or empty are left out.
function element(tagAndClasses, ...children) {
  const [tag, ...classes] = tagAndClasses.split(".");
  const made = document.createElement(tag);
  if (classes.length) made.className = classes.join(" ");
  return fill(made, ...children);
}

function fill(parent, ...children) {
  parent.replaceChildren(...children.filter(Boolean));
  return parent;
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return fill(made, ...children);
}

const having = Object.assign;
const heading = (...children) => having(element("h2", ...children), { tabIndex: -1 }); // a new view gives it the focus
const mark = (status) => having(element(`span.mark.${status}`, data.marks[status]), { ariaHidden: "true" });
const badge = (status) => element("span.badge", mark(status), element("span", status));
const breakable = (id) => id.split(/(?<=[/_.])/).flatMap((part) => [part, element("wbr")]);

function table(classes, headings, rows) {
  const head = element("thead", element("tr", ...headings.map((each) => (each instanceof Element ? each : element("th", each)))));
  return element(`table.${classes}`, head, element("tbody", ...rows));
}

function definitions(entries) {
  const known = Object.entries(entries).filter(([, value]) => value);
  return known.length ? element("dl", ...known.flatMap(([name, value]) => [element("dt", name), element("dd", value)])) : null;
}

// Where there is no clipboard, as on a page served over plain HTTP, the text is selected instead.
function copyButton(label, textOf, select) {
  const button = element("button.copy", label);
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(textOf());
      button.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(select());
      button.textContent = "Selected";
    }
    setTimeout(() => { button.textContent = label; }, 2000);
  };
  return button;
}

function tags(result) {
  const another = result.before === result.status ? "another kind of mismatch" : `was ${result.before}`;
  const change = { regressions: "regression", fixes: "fixed", other: another }[result.change] ?? result.change;
  const tones = { regression: "bad", unexpected: "bad", fixed: "good" };
  const names = [
    change, result.isUnexpected && "unexpected", result.isFlaky && "flaky", result.isOutOfScope && "out of scope",
    result.status === "differs" && result.isFailing && "not the usual answer",
    result.loweredTo && (result.status !== "unsupported" ? `at opset ${result.loweredTo}` : result.runsLowered && `runs at opset ${result.loweredTo}`),
  ];
  return names.filter(Boolean).map((name) => element(`span.tag.${tones[name] ?? "quiet"}`, name));
}
