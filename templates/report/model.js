// A case's model: drawn if it is a small graph, and as text.
function modelText({ opsets, inputs, constants, nodes, outputs, nodesLeftOut }) {
  const declared = (word, values) => [...values].map(([name, type]) => `${word} ${name}: ${type}`);
  const nodeLine = ({ op, inputs: read, outputs: made, attributes, captures }) => [
    `${made.map((name) => name || "_").join(", ")} = ${op}(${read.map((name) => name || "_").join(", ")})`,
    ...attributes.map((attribute) => `    ${attribute}`),
    ...(captures.length ? [`    (reading ${captures.join(", ")})`] : []),
  ].join("\n");
  return [
    ...(opsets.length ? [`opset ${opsets.join(", ")}`] : []), ...declared("input", inputs), ...declared("constant", constants), "",
    ...nodes.map(nodeLine), ...(nodesLeftOut ? [`\u2026 and ${plural(nodesLeftOut, "more node")}`] : []), "",
    ...declared("output", outputs),
  ].join("\n").trim();
}

// What stood between the stored model and each backend.
function presentations(results) {
  return results.flatMap(({ run }) => {
    const ways = [run.narrow && `in ${run.narrow}`, run.feed !== "inputs" && `with the feed ${run.feed}`, run.transform && `after ${run.transform}`];
    return ways.some(Boolean) ? element("p.quiet", `This is the stored model. ${run.name} got it ${ways.filter(Boolean).join(", ")}.`) : [];
  });
}

// To draw a subgraph, the outer values that it reads become its own inputs and constants.
function withOuterValues(body, outer) {
  const own = new Set([...body.inputs.keys(), ...body.constants.keys(), ...body.nodes.flatMap((node) => node.outputs)]);
  const read = distinct(body.nodes.flatMap((node) => [...node.inputs, ...node.captures])).filter((name) => name && !own.has(name));
  const constants = read.filter((name) => outer.constants.has(name)).map((name) => [name, outer.constants.get(name)]);
  const inputs = read.filter((name) => !outer.constants.has(name)).map((name) => [name, outer.inputs.get(name) ?? "from outside"]);
  return { ...body, inputs: new Map([...body.inputs, ...inputs]), constants: new Map([...body.constants, ...constants]) };
}

function modelSection(results) {
  const model = results.map((result) => evidenceOf(result).model).find(Boolean);
  if (!model) return null;
  const card = element("section.card", element("h3", "Model ", element("small", plural(model.nodes.length + model.nodesLeftOut, "node"))),
    ...presentations(results), drawnGraph(model), element("pre.model", modelText(model)),
    ...model.bodies.flatMap(([title, body]) => [element("h4", title), drawnGraph(withOuterValues(body, model)), element("pre.model", modelText(body))]));
  card.querySelector(".graph:has(.port)")?.append(element("small", "A number is the position of an input or output, from 0. Constants stand inside their node."));
  return card;
}
