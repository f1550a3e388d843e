// The picture of the graph. Names reach the document only as text nodes.

const data = JSON.parse(document.getElementById("data").textContent);
data.nodes.forEach((node, id) => Object.assign(node, { id, sends: [], arrivals: [] }));
for (const message of data.messages) {
  data.nodes[message.source].sends.push(message);
  data.nodes[message.target].arrivals.push(message);
}
const output = data.nodes[data.output];
const LETTER = 8.45, LONGEST = 34;

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter(Boolean));
  return element;
}
const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS(document.getElementById("graph").namespaceURI, tag), attributes, children);
const shortened = (text) => (text.length > LONGEST ? text.slice(0, LONGEST - 1) + "…" : text);
const equation = (node) => (node.formula ? `${node.name} = ${node.formula}` : node.name);

// One colour for each cell: stronger as it nears the largest in size, and grey if it is not finite.
function colours(cells) {
  const largest = Math.max(1e-300, ...cells.flat().map(Math.abs).filter(Number.isFinite));
  return cells.map((row) => row.map(Number).map((number) => {
    if (!Number.isFinite(number)) return "var(--line)";
    const share = Math.round((100 * Math.abs(number)) / largest);
    return `color-mix(in srgb, var(--${number < 0 ? "negative" : "positive"}) ${share}%, var(--paper))`;
  }));
}

// The boxes and edges to show when the calls in `folded` are closed.
function foldedGraph(folded) {
  const byKey = new Map();
  for (const node of data.nodes) {
    const call = node.calls.find((id) => folded.has(id));
    const key = call === undefined ? `node ${node.id}` : `call ${call}`;
    if (!byKey.has(key)) byKey.set(key, { call, nodes: [] });
    node.box = byKey.get(key);
    node.box.nodes.push(node);
  }
  const boxes = [...byKey.values()];
  for (const box of boxes) {
    box.last = box.nodes.at(-1);
    box.results = box.nodes.filter((node) => node.role === "result");
    const isModule = box.call !== undefined, { value } = box.last;
    box.title = isModule ? `▸ ${data.calls[box.call]}` : equation(box.last);
    box.about = [isModule ? `${box.results.length} ops` : box.last.about, value.shape].filter(Boolean).join(" · ");
    const letters = Math.max(shortened(box.title).length, 0.86 * shortened(box.about).length);
    box.width = Math.max(value.shape ? 96 : 132, LETTER * letters + 20);
    box.height = (value.shape ? 70 : 68) + (box.about ? 15 : 0);
  }
  boxes.sort((a, b) => a.last.id - b.last.id);
  const edges = boxes.flatMap((to) => {
    const sources = new Set(to.nodes.flatMap((node) => node.args.map((id) => data.nodes[id].box)));
    return [...sources].filter((from) => from !== to).map((from) => ({ from, to }));
  });
  return { boxes, edges, ...layOut(boxes, edges) };
}

function drawGraph(graph, onClick) {
  for (const edge of graph.edges) edge.element = drawEdge(edge);
  for (const box of graph.boxes) {
    const { width, height } = box, top = -height / 2;
    box.numbers = svg("g", { transform: `translate(0 ${top + (box.about ? 40 : 27)})` });
    box.element = svg("g", { transform: `translate(${box.x} ${box.y})` },
      svg("title", {}, box.title),
      svg("rect", { class: "frame", x: -width / 2, y: top, width, height, rx: box.results.length ? 10 : 2 }),
      svg("text", { class: "title", y: top + 20 }, shortened(box.title)),
      box.about && svg("text", { class: "about", y: top + 35 }, shortened(box.about)),
      box.numbers);
    box.element.addEventListener("click", () => onClick(box));
  }
  const picture = document.getElementById("graph");
  picture.setAttribute("viewBox", `0 0 ${graph.width} ${graph.height}`);
  picture.replaceChildren(...[...graph.edges, ...graph.boxes].map((part) => part.element));
}

function drawEdge(edge) {
  const { from, to, points } = edge;
  let path = `M${from.x + from.width / 2} ${from.y}`;
  points.slice(1).forEach((point, index) => {
    const last = points[index], start = last.x + last.span / 2, end = point.x - point.span / 2 - (point === to ? 8 : 0);
    path += `H${start}C${(start + end) / 2} ${last.y} ${(start + end) / 2} ${point.y} ${end} ${point.y}`;
  });
  edge.head = svg("path", { class: "head" });
  return svg("g", {}, svg("path", { class: "edge", d: `${path}H${to.x - to.width / 2}` }), edge.head);
}

// Arrows point back while a gradient is travelling along them.
function lightEdge({ from, to, element, head }, lit, backwards) {
  const size = lit ? 13 : 9, reversed = lit && backwards;
  const tip = reversed ? `${from.x + from.width / 2} ${from.y}` : `${to.x - to.width / 2} ${to.y}`;
  head.setAttribute("d", `M${tip}l${reversed ? size : -size} ${-size / 2}v${size}z`);
  element.setAttribute("class", lit ? "lit" : "");
}

function showNumbers(box, value, gradient) {
  if (box.shown && box.shown[0] === value && box.shown[1] === gradient) return;
  box.shown = [value, gradient];
  const { shape } = box.last.value;
  const text = (tile, kind, y) => tile?.cells && svg("text", { class: kind, y }, (kind === "value" ? "" : "grad ") + tile.cells[0][0]);
  const parts = shape
    ? [thumbnail(value, "value", box.last.gradient ? -23 : 0), thumbnail(gradient, "gradient", 23)]
    : [text(value, "value", 14), text(gradient, "gradient", 33)];
  box.numbers.replaceChildren(...parts.filter(Boolean));
}

function thumbnail(tile, kind, centre) {
  if (!tile?.cells) return null;
  const rows = tile.cells.length, columns = tile.cells[0].length;
  const side = Math.min(16, 36 / rows, 40 / columns), width = side * columns, height = side * rows;
  const cells = colours(tile.cells).flatMap((row, y) => row.map((colour, x) =>
    svg("rect", { x: x * side, y: y * side, width: side + 0.2, height: side + 0.2, style: `fill:${colour}` })));
  return svg("g", { transform: `translate(${centre - width / 2} ${19 - height / 2})` },
    cells, svg("rect", { class: `outline ${kind}`, width, height }));
}
