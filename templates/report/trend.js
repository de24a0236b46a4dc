// The counts of earlier nights, as sparklines.
const TRENDS = {
  pass: (night) => night.counts.pass,
  failing: (night) => BROKEN.reduce((sum, status) => sum + night.counts[status], 0),
  unexpected: (night) => night.unexpected,
};

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function sparkline(name, nights) {
  const values = nights.map(TRENDS[name]);
  const low = Math.min(...values), span = Math.max(...values) - low;
  const points = values.map((value, at) => [4 + (112 * at) / (values.length - 1), span ? 28 - (24 * (value - low)) / span : 16]);
  const dots = points.map(([cx, cy], at) => {
    const label = `${moment(nights[at].started)}, ${nights[at].version}: ${figure(values[at])} ${name}`;
    return shape("circle", { cx, cy, r: nights.length > 30 ? 1.2 : 2.2 }, shape("title", {}, label));
  });
  const caption = `${name} ${figure(values[0])} \u2192 ${figure(values.at(-1))}`;
  const line = shape("polyline", { points: points.join(" ") });
  const picture = shape("svg", { viewBox: "0 0 120 32", role: "img", "aria-label": caption }, line, ...dots);
  return element(`figure.trend-${name}`, picture, element("figcaption", caption));
}

function trend({ nights }) {
  if (nights.length < 2) return null;
  const sparklines = Object.keys(TRENDS).map((name) => sparkline(name, nights));
  return element("div.trend", ...sparklines, element("small", `last ${nights.length} runs`));
}
