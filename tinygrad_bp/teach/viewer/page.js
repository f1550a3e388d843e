// The steps, and the controls that move through them.

const byId = (id) => document.getElementById(id);
const pressed = (id) => byId(id).getAttribute("aria-pressed") === "true";
const folded = new Set(data.folded);
let graph, steps, position = 0;

// `reached` is the id of the last node computed. Going back, every node from `undone` on has sent its gradients.
function listSteps() {
  const working = graph.boxes.filter((box) => box.results.length), all = data.nodes.length;
  const forward = working.map((box) => ({ box, reached: box.last.id, panel: forwardPanel }));
  const backward = working.filter((box) => box.results.some((node) => node.gradient)).reverse()
    .map((box) => ({ box, undone: box.results[0].id, panel: backwardPanel }));
  const label = (name) => (step, index, each) => ({ ...step, label: `${name} ${index + 1} of ${each.length}` });
  return [
    { label: "Start", reached: -1, panel: startPanel },
    ...forward.map(label("Forward")),
    ...[{ box: output.box, undone: all, panel: seedPanel }, ...backward].map(label("Backward")),
    { label: "Done", undone: 0, panel: endPanel },
  ];
}

function gradientSoFar(node, undone) {
  if (node === output) return node.gradient;
  const latest = node.arrivals.findLast((message) => message.source >= undone);
  return latest && (latest.total ?? latest.sent);
}

function go(index) {
  position = Math.max(0, Math.min(steps.length - 1, index));
  const step = steps[position], backwards = step.undone !== undefined;
  const isLit = ({ from, to }) => to === step.box && step.panel !== seedPanel
    && (!backwards || to.results.some((node) => node.sends.some(({ target }) => data.nodes[target].box === from)));
  const involved = new Set(graph.edges.filter(isLit).map((edge) => edge.from));
  for (const edge of graph.edges) lightEdge(edge, isLit(edge), backwards);
  for (const box of graph.boxes) {
    const known = backwards || !box.results.length || box.last.id <= step.reached;
    const kind = box.call === undefined ? box.last.role : "module";
    const state = box === step.box ? "active" : involved.has(box) ? "involved" : known ? "" : "waiting";
    box.element.setAttribute("class", `box ${kind} ${state}`);
    showNumbers(box, known ? box.last.value : undefined, backwards ? gradientSoFar(box.last, step.undone) : undefined);
  }
  document.body.className = backwards ? "backward" : "forward";
  byId("counter").textContent = step.label;
  Object.assign(byId("position"), { max: steps.length - 1, value: position });
  byId("back").disabled = position === 0;
  byId("next").disabled = position === steps.length - 1;
  showPanel(step.panel(step.box));
  follow();
}

// The graph fills the stage, but text stays legible: a large one scrolls to keep the step in view.
function follow() {
  const stage = byId("stage"), unit = parseFloat(getComputedStyle(document.documentElement).fontSize) / 14;
  const fitting = Math.min((stage.clientWidth - 2) / graph.width, (stage.clientHeight - 2) / graph.height, 1.4 * unit);
  const scale = Math.max(fitting, pressed("fit") ? 0.01 : 0.72 * unit);
  Object.assign(byId("graph").style, { width: `${graph.width * scale}px`, height: `${graph.height * scale}px` });
  const box = steps[position].box ?? graph.boxes[0];
  stage.scrollTo(box.x * scale - 0.6 * stage.clientWidth, box.y * scale - stage.clientHeight / 2);
}

// After folding or unfolding, stay at the same point of the same pass.
function refold() {
  const before = steps?.[position];
  graph = foldedGraph(folded);
  steps = listSteps();
  drawGraph(graph, clicked);
  const open = new Set(data.nodes.flatMap(({ calls, box }) => calls.slice(0, box.call === undefined ? Infinity : calls.indexOf(box.call))));
  byId("modules").replaceChildren(...(open.size ? ["Click to fold:"] : []), ...[...open].map((call) => {
    const button = html("button", {}, `▾ ${data.calls[call]}`);
    button.addEventListener("click", () => { folded.add(call); refold(); });
    return button;
  }));
  const node = before?.box?.results.at(before.panel === forwardPanel ? 0 : -1);
  go(steps.findIndex((step) => step.panel === before?.panel && step.box === node?.box));
}

function clicked(box) {
  const panel = steps[position].undone === undefined ? forwardPanel : backwardPanel;
  const index = steps.findIndex((step) => step.box === box && step.panel === panel);
  if (index >= 0) go(index);
  if (box.call !== undefined) {
    folded.delete(box.call);
    refold();
  }
}

function toggle(id) {
  byId(id).setAttribute("aria-pressed", !pressed(id));
  byId("stage").hidden = pressed("equations");
  byId("derivation").hidden = !pressed("equations");
  follow();
}

function switchTheme() {
  const { style } = document.documentElement;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
}

const next = () => go(position + 1), back = () => go(position - 1);
const buttons = { next, back, theme: switchTheme, fit: () => toggle("fit"), equations: () => toggle("equations") };
const keys = { // a presenter's remote sends PageDown and PageUp
  ArrowRight: next, PageDown: next, ArrowLeft: back, PageUp: back, Home: () => go(0), End: () => go(Infinity),
  f: buttons.fit, e: buttons.equations,
};
for (const [id, action] of Object.entries(buttons)) byId(id).addEventListener("click", action);
byId("position").addEventListener("input", (event) => go(Number(event.target.value)));
addEventListener("keydown", (event) => {
  if (!Object.hasOwn(keys, event.key) || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  keys[event.key]();
});
addEventListener("resize", follow);
byId("derivation").textContent = data.derivation;
refold();
