// What each step says: its formula, and the arithmetic with the real numbers.

const MOST_TILES = 60;
const code = (text) => html("code", {}, text);
const sign = (text) => html("span", { class: "sign" }, text);
const row = (...parts) => html("div", { class: "row" }, ...parts);
const card = (title, ...parts) => html("div", { class: "card" }, title && html("h2", {}, ...title), ...parts);
const list = (lines) => html("ul", {}, lines.map((line) => html("li", {}, code(line))));
const outputName = output.value.shape ? `sum(${output.name})` : output.name;
const derivative = (node) => `∂${outputName}/∂${node.name}`;
const isDelta = (node) => node.gradientName !== `d${node.name}`;

function figure(tile, kind, role, caption) {
  const shape = tile.shape + (tile.cropped ? ", a corner" : "");
  return html("figure", { class: kind }, html("span", { class: "role" }, role), code(caption),
    tile.cells && (tile.shape ? heatMap(tile.cells) : html("span", { class: "number" }, tile.cells[0][0])),
    shape && html("span", { class: "shape" }, shape));
}

function heatMap(cells) {
  const columns = cells[0].length, numbered = cells.length <= 4 && columns <= 4;
  const side = Math.min(1.1, 5.5 / cells.length);
  const style = `grid-template-columns:repeat(${columns},1fr);--cell:${side}rem`;
  return html("div", { class: numbered ? "heat numbered" : "heat", style }, colours(cells).flatMap((line, y) =>
    line.map((colour, x) => html("span", { style: `background:${colour}`, title: cells[y][x] }, numbered && cells[y][x]))));
}

const valueOf = (node, role = node.about) => figure(node.value, "value", role, node.name);
const gradientOf = (node, role = node.about) =>
  figure(node.gradient, "gradient", role, (isDelta(node) ? `${node.gradientName} = ` : "") + derivative(node));
const several = (nodes, show) =>
  row(nodes.slice(0, MOST_TILES).map((node) => show(node)), nodes.length > MOST_TILES && sign(`and ${nodes.length - MOST_TILES} more`));
const nodesAt = (ids) => [...new Set(ids)].map((id) => data.nodes[id]);

function startPanel() {
  const help = "Step with the arrow keys, or click a box. Blue marks values and orange gradients; in a heat map, green is positive and pink negative.";
  return [["Start", " from what is given"], data.note || help,
    card(null, several(data.nodes.filter((node) => node.role !== "result"), valueOf))];
}

function forwardPanel(box) {
  const inputs = nodesAt(box.results.flatMap((node) => node.args)).filter((node) => node.box !== box);
  const flow = card(null, row(inputs.slice(0, MOST_TILES).map((node) => valueOf(node, "in")), sign("→"), valueOf(box.last, "out")));
  if (box.call === undefined) return [["Forward", " ", code(box.title)], data.note, flow];
  return [["Forward", " through ", code(data.calls[box.call])], "Click its box to step through each operation.",
    flow, card(null, list(box.results.map(equation)))];
}

function seedPanel() {
  const why = output.value.shape ? "The output stands for the sum of its elements, and each counts once."
    : `A change in ${output.name} changes ${output.name} by just as much.`;
  return [["Backward", " starts from 1"], why, card(null, row(gradientOf(output, "")))];
}

function backwardPanel(box) {
  if (box.call !== undefined) return backwardThroughModule(box);
  const node = box.last;
  const rule = !node.sends.length ? "No gradient passes through this operation."
    : node.sends[0].slope ? "Each input gets the incoming gradient times the local derivative."
    : "The operation's rule turns the incoming gradient into one for each input.";
  return [["Backward", " through ", code(box.title)], rule,
    ...node.sends.slice(0, MOST_TILES).flatMap((message) => [sending(message), meeting(message)])];
}

function sending(message) {
  const node = data.nodes[message.source], target = data.nodes[message.target], { slope, sent } = message;
  const whole = target.arrivals.length === 1;
  const summed = slope && node.value.shape !== sent.shape;
  const result = whole ? gradientOf(target, summed ? "summed over its copies" : "result")
    : figure(sent, "gradient", summed ? "summed over its copies" : "one path's share", `via ${node.name}`);
  const title = [`To ${target.name}: `, code(`${target.gradientName} ${whole ? "=" : "+="} ${message.formula}`)];
  if (!slope) {
    const reads = nodesAt(message.reads).map((read) => valueOf(read, "saved value"));
    return card(title, row(figure(node.gradient, "gradient", "incoming", node.gradientName), reads, sign("→"), result));
  }
  const local = figure(slope, "slope", "local derivative", `∂${node.name}/∂${target.name} = ${slope.formula}`);
  return card(title, row(gradientOf(node, "incoming"), sign("×"), local, sign(summed ? "→" : "="), result));
}

function meeting(message) {
  const target = data.nodes[message.target], { arrivals } = target, index = arrivals.indexOf(message);
  if (index === 0) return null;
  const done = index === arrivals.length - 1;
  const before = index === 1 ? `via ${data.nodes[arrivals[0].source].name}` : `${index} paths`;
  return card([`Paths meet at ${target.name}, so their gradients add`], row(
    figure(arrivals[index - 1].total, "gradient", "so far", before), sign("+"),
    figure(message.sent, "gradient", "new", `via ${data.nodes[message.source].name}`), sign("="),
    done ? gradientOf(target, "total") : figure(message.total, "gradient", "more to come", `${index + 1} of ${arrivals.length} paths`)));
}

function backwardThroughModule(box) {
  const messages = [...box.results].reverse().flatMap((node) => node.sends);
  const leaving = messages.filter((message) => data.nodes[message.target].box !== box);
  const last = [...new Map(leaving.map((message) => [message.target, message])).values()];
  const sent = last.map((message) => {
    const target = data.nodes[message.target];
    return message === target.arrivals.at(-1) ? gradientOf(target, "passed on") : figure(message.total, "gradient", "so far", derivative(target));
  });
  const own = box.nodes.filter((node) => node.role === "leaf" && node.gradient).slice(0, MOST_TILES);
  const lines = messages.map(({ target, formula }) =>
    `${data.nodes[target].gradientName} ${data.nodes[target].arrivals.length > 1 ? "+=" : "="} ${formula}`);
  return [["Backward", " through ", code(data.calls[box.call])], "Click its box to step through each operation.",
    card(null, row(box.last.gradient && gradientOf(box.last, "incoming"), sign("→"), sent, own.map((node) => gradientOf(node)))),
    card(null, list(lines))];
}

function endPanel() {
  const leaves = data.nodes.filter((node) => node.role === "leaf" && node.gradient);
  return [["Done:", " every gradient, from one backward pass"], data.note || "Gradient descent moves each of these leaves a little against its gradient.",
    card(null, several(leaves, gradientOf))];
}

function showPanel([[phase, ...title], remark, ...cards]) {
  const panel = document.getElementById("panel");
  panel.replaceChildren(html("hgroup", {}, html("h1", {}, html("span", {}, phase), title), html("p", {}, remark)), html("div", { class: "cards" }, cards));
  panel.scrollTop = 0;
}
