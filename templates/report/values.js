// A few of a case's values. Expected and actual ones come first, so that a narrow screen has them.
const windowOf = ({ name, type, start, size }) => [name, type, start, size].join("\n");

const shapeIn = (type) => (type.match(/\[([\d, ]+)\]$/)?.[1] ?? "").split(",").filter(Boolean).map(Number);

// As a message gives it, such as [0, 2].
function indexOf(position, shape) {
  const strides = shape.map((_, axis) => shape.slice(axis + 1).reduce((product, size) => product * size, 1));
  return `[${shape.map((size, axis) => Math.floor(position / strides[axis]) % size).join(", ")}]`;
}

function valueTable(columns) {
  const [{ start, size, type: expectedType }] = columns, count = Math.max(...columns.map(({ elements }) => elements.length));
  const headings = columns.map(({ title, type }) => element("th", title, element("div.quiet", type)));
  const shape = shapeIn(expectedType), sharesShape = columns.slice(0, 2).every(({ type }) => shapeIn(type).join() === shape.join());
  const rows = Array.from({ length: count }, (_, at) => {
    const index = shape.length && sharesShape && start + at < size ? indexOf(start + at, shape) : String(start + at);
    const cell = ({ elements, marked, worstIndex }) => {
      if (!marked.includes(at)) return element("td", elements[at]);
      const isWorst = index === worstIndex;
      return element(isWorst ? "td.worst" : "td", element("mark", elements[at]), isWorst && element("div", "the worst"));
    };
    return element("tr", element("td.quiet", index), ...columns.map(cell));
  });
  const extent = size > count && `, ${figure(count)} of its ${figure(size)} elements`;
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
    const { excerpts, worstAt } = evidenceOf(result), [expected, actual] = ["expected", "actual"].map((role) => excerpts.find((each) => each.role === role));
    for (const each of excerpts) if (each.role === "input") inputs.set(windowOf(each), { ...each, title: each.name });
    if (!expected || !actual) continue;
    const key = windowOf(expected) + expected.elements;
    const column = { ...actual, title: nameOf(result.run) || "actual", worstIndex: `[${worstAt.join(", ")}]` };
    tables.set(key, [...(tables.get(key) ?? [{ ...expected, title: "expected" }]), column]);
  }
  if (!tables.size && !inputs.size) return null;
  const linesUp = (input, [{ start, size }]) => input.size === size && input.start === start && size > 0;
  for (const columns of tables.values()) columns.push(...[...inputs.values()].filter((input) => linesUp(input, columns)));
  const inTables = [...tables.values()].flat(), others = [...inputs.values()].filter((input) => !inTables.some(({ name }) => name === input.name));
  const hasMarks = inTables.some(({ marked }) => marked.length);
  return element("section.card", element("h3", tables.size ? "Values " : "Inputs", hasMarks && element("small", "\u2717 breaks the rule")),
    ...[...tables.values()].map(valueTable), ...others.map(inputLine));
}
