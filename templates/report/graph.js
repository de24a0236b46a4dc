// Draws a small graph from top to bottom. Constants, and Constant nodes, are written inside the nodes that read them.
// Arrows enter a node in the order of its operands. Where it has several inputs or outputs, each has its position.
const MOST_DRAWN_NODES = 24, LINES_IN_A_BOX = 8, CHARACTERS_IN_A_LINE = 46;
const CHARACTER_WIDTH = 6.7, LINE_HEIGHT = 14, BOX_PADDING = 7, ROW_GAP = 40, COLUMN_GAP = 16, PORT_GAP = 44;

// Each source has the box that an arrow comes from, and the labels of the arrow's two ends.
function box(kind, texts, sources) {
  const kept = texts.length > LINES_IN_A_BOX ? [...texts.slice(0, LINES_IN_A_BOX - 1), "\u2026"] : texts;
  const shown = kept.map((text) => shortened(text, CHARACTERS_IN_A_LINE));
  return {
    kind, texts, shown, sources,
    width: Math.max(kind === "node" ? PORT_GAP * Math.min(sources.length, 8) : 0, ...shown.map((text) => text.length * CHARACTER_WIDTH + 2 * BOX_PADDING)),
    height: shown.length * LINE_HEIGHT + BOX_PADDING,
    depth: Math.max(-1, ...sources.map((source) => source.box.depth)) + 1,
  };
}

function withConstantsFolded(model) {
  const isFolded = ({ op, outputs }) => op === "Constant" && !model.outputs.has(outputs[0]);
  const folded = model.nodes.filter(isFolded).map(({ outputs, attributes }) => [outputs[0], attributes.join(", ").replace(/^value = /, "")]);
  return { ...model, nodes: model.nodes.filter((node) => !isFolded(node)), constants: new Map([...model.constants, ...folded]) };
}

function boxesOf({ inputs, constants, nodes, outputs }) {
  const makers = new Map(), boxes = [], labelOf = (names, at) => (names.length > 1 ? String(at) : "");
  const add = (kind, texts, read, captured, made) => {
    const operands = [...read.map((name, at) => [name, labelOf(read, at)]), ...captured.map((name) => [name, ""])];
    const own = operands.filter(([name]) => constants.has(name)).map(([name, label]) => `${label || name}: ${constants.get(name)}`);
    const sources = operands.filter(([name]) => makers.has(name)).map(([name, label]) => ({ ...makers.get(name), label }));
    boxes.push(box(kind, [texts[0], ...own, ...texts.slice(1)], sources));
    made.forEach((name, at) => name && makers.set(name, { box: boxes.at(-1), outputLabel: labelOf(made, at) }));
  };
  for (const [name, type] of inputs) if (!constants.has(name)) add("value", [`${name}: ${type}`], [], [], [name]);
  for (const node of nodes) add("node", [node.op, ...node.attributes], node.inputs, node.captures, node.outputs);
  for (const [name, type] of outputs) add("value", [`${name}: ${type}`], [name], [], []);
  // What reads nothing stands just above its first reader.
  for (const each of boxes.filter(({ sources }) => !sources.length)) {
    const readers = boxes.filter(({ sources }) => sources.some((source) => source.box === each));
    if (readers.length) each.depth = Math.min(...readers.map(({ depth }) => depth)) - 1;
  }
  return boxes;
}

// An edge that passes a row gets an empty box there, so that it crosses no node. Each output has its own.
function inRows(boxes) {
  const rows = [];
  const put = (each) => { (rows[each.depth] ??= []).push(each); return each; };
  const carriedTo = (source, depth) => {
    if (source.box.depth === depth) return source;
    const below = (source.box.below ??= {})[source.outputLabel] ??= put(box("edge", [], [{ ...source, label: "" }]));
    return carriedTo({ box: below, outputLabel: "", label: source.label }, depth);
  };
  for (const each of boxes) put(each).sources = each.sources.map((source) => carriedTo(source, each.depth - 1));
  return rows.filter(Boolean);
}

// Each box goes as near below its sources as its neighbours allow. Gives the height.
function arrange(rows) {
  const mean = (numbers) => numbers.reduce((sum, each) => sum + each, 0) / numbers.length;
  let top = 1;
  for (const row of rows) {
    const read = row.filter(({ sources }) => sources.length), height = Math.max(...row.map((each) => each.height));
    for (const each of read) each.wanted = mean(each.sources.map((source) => source.box.x));
    row.sort((a, b) => (a.wanted ?? Number.MAX_VALUE) - (b.wanted ?? Number.MAX_VALUE));
    let right = null;
    for (const each of row) {
      const leftmost = right === null ? each.wanted ?? 0 : right + COLUMN_GAP + each.width / 2;
      each.x = Math.max(each.wanted ?? leftmost, leftmost);
      right = each.x + each.width / 2;
      if (each.kind === "edge") each.height = height;
      each.y = top + (height - each.height) / 2;
    }
    const drift = read.length ? mean(read.map(({ x, wanted }) => x - wanted)) : 0;
    for (const each of row) each.x -= drift;
    top += height + ROW_GAP;
  }
  return top - ROW_GAP + 1;
}

function edgesInto({ kind, sources, x, y, width, height }) {
  const port = (text, left, top) => text && shape("text", { class: "port", x: left + 4, y: top }, text);
  return sources.flatMap(({ box: from, label, outputLabel }, at) => {
    const end = x + Math.min(PORT_GAP, width / sources.length) * (at - (sources.length - 1) / 2);
    const begin = from.x + (outputLabel ? Math.min(from.width / 2 - 6, 16 * outputLabel - 8) : 0);
    const start = from.y + from.height, middle = (start + y) / 2 - 4;
    const curve = `M${begin} ${start}C${begin} ${middle} ${end} ${middle} ${end}`, leaving = port(outputLabel, begin, start + 9);
    if (kind === "edge") return [shape("path", { d: `${curve} ${y}v${height}` }), leaving];
    return [shape("path", { d: `${curve} ${y - 10}v6` }), shape("path", { class: "arrow", d: `M${end} ${y}l-3 -6h6z` }), leaving, port(label, end, y - 3)];
  });
}

function drawnBox({ kind, texts, shown, x, y, width, height }) {
  const left = x - width / 2;
  return kind !== "edge" && shape("g", { class: kind }, shape("title", {}, texts.join("\n")),
    shape("rect", { x: left, y, width, height, rx: kind === "value" ? 10 : 4 }),
    ...shown.map((text, line) => shape("text", { x: left + BOX_PADDING, y: y + LINE_HEIGHT * (line + 1) }, text)));
}

// Null for a single node, which its text says as well, and for a graph too large to take in.
function drawnGraph(whole) {
  const model = withConstantsFolded(whole);
  if (model.nodes.length < 2 || model.nodes.length > MOST_DRAWN_NODES || model.nodesLeftOut) return null;
  const rows = inRows(boxesOf(model)), height = arrange(rows), boxes = rows.flat();
  const left = Math.min(...boxes.map(({ x, width }) => x - width / 2)) - 2;
  const width = Math.max(...boxes.map(({ x, width }) => x + width / 2)) + 2 - left;
  const label = `A graph of ${model.nodes.map((node) => node.op).join(", ")}`;
  const picture = shape("svg", { viewBox: `${left} 0 ${width} ${height}`, width, role: "img", "aria-label": label },
    ...boxes.flatMap(edgesInto), ...boxes.map(drawnBox));
  picture.style.minWidth = `${0.7 * width}px`; // any smaller could not be read, so it scrolls
  return element("div.graph", picture);
}
