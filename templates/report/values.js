// A few of a case's values. Expected and actual ones come first, so that a narrow screen has them.
const windowOf = ({ name, type, start, size }) => [name, type, start, size].join("\n");

function valueTable(columns) {
  const [{ start, size }] = columns, count = Math.max(...columns.map(({ elements }) => elements.length));
  const headings = columns.map(({ title, type }) => element("th", title, element("div.quiet", type)));
  const rows = Array.from({ length: count }, (_, at) => element("tr", element("td.quiet", String(start + at)), ...columns.map(({ elements, marked }) => (
    element("td", marked.includes(at) ? element("mark", elements[at]) : elements[at])
  ))));
  const extent = size > count && `, elements ${figure(start)} to ${figure(start + count - 1)} of ${figure(size)}`;
  return element("div", element("h4", columns[0].name, extent && element("span.quiet", extent)),
    element("div.values", table("aligned", ["", ...headings], rows)));
}

function inputLine({ name, type, start, size, elements }) {
  const shown = [start > 0 && "\u2026", ...elements, start + elements.length < size && "\u2026"].filter(Boolean).join(", ");
  return element("div", element("h4", name, " ", element("span.quiet", type)), element("div.elements", shown));
}

// Backends that failed in the same part of the same output share a table. So do the inputs that line up with it.
function valuesSection(results) {
  const tables = new Map(), inputs = new Map();
  for (const result of results) {
    const { excerpts } = evidenceOf(result), [expected, actual] = ["expected", "actual"].map((role) => excerpts.find((each) => each.role === role));
    for (const each of excerpts) if (each.role === "input") inputs.set(windowOf(each), { ...each, title: each.name });
    if (!expected || !actual) continue;
    const key = windowOf(expected) + expected.elements;
    tables.set(key, [...(tables.get(key) ?? [{ ...expected, title: "expected" }]), { ...actual, title: nameOf(result.run) || "actual" }]);
  }
  if (!tables.size && !inputs.size) return null;
  const linesUp = (input, [{ start, size }]) => input.size === size && input.start === start && size > 0;
  for (const columns of tables.values()) columns.push(...[...inputs.values()].filter((input) => linesUp(input, columns)));
  const inTables = [...tables.values()].flat(), others = [...inputs.values()].filter((input) => !inTables.some(({ name }) => name === input.name));
  const hasMarks = inTables.some(({ marked }) => marked.length);
  return element("section.card", element("h3", tables.size ? "Values " : "Inputs", hasMarks && element("small", "\u2717 breaks the rule")),
    ...[...tables.values()].map(valueTable), ...others.map(inputLine));
}
