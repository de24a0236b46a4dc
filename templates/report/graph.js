// Draws a small graph from top to bottom. Constants, and Constant nodes, are written inside the nodes that read them.
const MOST_DRAWN_NODES = 24, LINES_IN_A_BOX = 5, CHARACTERS_IN_A_LINE = 38;
const CHARACTER_WIDTH = 6.7, LINE_HEIGHT = 14, BOX_PADDING = 7, ROW_GAP = 28, COLUMN_GAP = 16;

function box(kind, texts, sources) {
  const kept = texts.length > LINES_IN_A_BOX ? [...texts.slice(0, LINES_IN_A_BOX - 1), "\u2026"] : texts;
  const shown = kept.map((text) => shortened(text, CHARACTERS_IN_A_LINE));
  return {
    kind, texts, shown, sources,
    width: Math.max(0, ...shown.map((text) => text.length * CHARACTER_WIDTH + 2 * BOX_PADDING)),
    height: shown.length * LINE_HEIGHT + BOX_PADDING,
    depth: Math.max(-1, ...sources.map((source) => source.depth)) + 1,
  };
}

function withConstantsFolded(model) {
  const isFolded = ({ op, outputs }) => op === "Constant" && !model.outputs.has(outputs[0]);
  const folded = model.nodes.filter(isFolded).map(({ outputs, attributes }) => [outputs[0], attributes.join(", ").replace(/^value = /, "")]);
  return { ...model, nodes: model.nodes.filter((node) => !isFolded(node)), constants: new Map([...model.constants, ...folded]) };
}

function boxesOf({ inputs, constants, nodes, outputs }) {
  const makers = new Map(), boxes = [];
  const add = (kind, texts, read, made) => {
    boxes.push(box(kind, texts, distinct(read.map((name) => makers.get(name))).filter(Boolean)));
    for (const name of made.filter(Boolean)) makers.set(name, boxes.at(-1));
  };
  for (const [name, type] of inputs) if (!constants.has(name)) add("value", [`${name}: ${type}`], [], [name]);
  for (const node of nodes) {
    const own = distinct([...node.inputs, ...node.captures]).filter((name) => constants.has(name)).map((name) => `${name}: ${constants.get(name)}`);
    add("node", [node.op, ...node.attributes, ...own], [...node.inputs, ...node.captures], node.outputs);
  }
  for (const [name, type] of outputs) add("value", [`${name}: ${type}`], [name], []);
  // What reads nothing stands just above its first reader.
  for (const each of boxes.filter(({ sources }) => !sources.length)) {
    const readers = boxes.filter(({ sources }) => sources.includes(each));
    if (readers.length) each.depth = Math.min(...readers.map(({ depth }) => depth)) - 1;
  }
  return boxes;
}

// An edge that passes a row gets an empty box there, so that it crosses no node.
function inRows(boxes) {
  const rows = [];
  const put = (each) => { (rows[each.depth] ??= []).push(each); return each; };
  const carriedTo = (source, depth) => (source.depth === depth ? source : carriedTo(source.below ??= put(box("edge", [], [source])), depth));
  for (const each of boxes) put(each).sources = each.sources.map((source) => carriedTo(source, each.depth - 1));
  return rows.filter(Boolean);
}

// Each box goes as near below its sources as its neighbours allow. Gives the height.
function arrange(rows) {
  const mean = (numbers) => numbers.reduce((sum, each) => sum + each, 0) / numbers.length;
  let top = 1;
  for (const row of rows) {
    const read = row.filter(({ sources }) => sources.length), height = Math.max(...row.map((each) => each.height));
    for (const each of read) each.wanted = mean(each.sources.map(({ x }) => x));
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
  return [...sources].sort((a, b) => a.x - b.x).flatMap((source, at) => {
    const end = x + Math.min(18, width / sources.length) * (at - (sources.length - 1) / 2);
    const start = source.y + source.height, middle = (start + y) / 2;
    const curve = `M${source.x} ${start}C${source.x} ${middle} ${end} ${middle} ${end}`;
    if (kind === "edge") return shape("path", { d: `${curve} ${y}v${height}` });
    return [shape("path", { d: `${curve} ${y - 4}` }), shape("path", { class: "arrow", d: `M${end} ${y}l-3 -6h6z` })];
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
