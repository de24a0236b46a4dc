// A case's model: drawn if it is a small graph, and as text.
function modelText({ opsets, inputs, constants, nodes, outputs, nodesLeftOut }) {
  const declared = (word, values) => [...values].map(([name, type]) => `${word} ${name}: ${type}`);
  const nodeLine = ({ op, inputs: read, outputs: made, attributes, captures }) => [
    `${made.map((name) => name || "_").join(", ")} = ${op}(${read.map((name) => name || "_").join(", ")})`,
    ...attributes.map((attribute) => `    ${attribute}`),
    ...(captures.length ? [`    (reading ${captures.join(", ")})`] : []),
  ].join("\n");
  return [
    `opset ${opsets.join(", ")}`, ...declared("input", inputs), ...declared("constant", constants), "",
    ...nodes.map(nodeLine), ...(nodesLeftOut ? [`\u2026 and ${plural(nodesLeftOut, "more node")}`] : []), "",
    ...declared("output", outputs),
  ].join("\n");
}

// What stood between the stored model and each backend.
function presentations(results) {
  return results.flatMap(({ run }) => {
    const ways = [run.narrow && `in ${run.narrow}`, run.feed !== "inputs" && `with the feed ${run.feed}`, run.transform && `after ${run.transform}`];
    return ways.some(Boolean) ? element("p.quiet", `This is the stored model. ${run.name} got it ${ways.filter(Boolean).join(", ")}.`) : [];
  });
}

function modelSection(results) {
  const model = results.map((result) => evidenceOf(result).model).find(Boolean);
  if (!model) return null;
  return element("section.card", element("h3", "Model ", element("small", plural(model.nodes.length + model.nodesLeftOut, "node"))),
    ...presentations(results), drawnGraph(model), element("pre.model", modelText(model)));
}
