// Layered layout, left to right. It runs in the page so that modules can fold and unfold.

const COLUMN_GAP = 34, ROW_GAP = 16, MARGIN = 14, MAX_BENDS = 20000;

// Sets x and y (the centre) on each box, which come in forward order with a width and a height, and `points`
// on each edge. Returns the size of the whole.
function layOut(boxes, edges) {
  const columns = assignColumns(boxes, edges);
  addBends(columns, edges);
  for (const { before } of boxes) { // a layer's weights go above its line, and its biases below
    before.forEach((item, index) => (item.lean = item.before.length || !index ? 0 : index % 2 && before.length > 2 ? -1 : 1));
  }
  for (let sweep = 0; sweep < 7; sweep++) {
    const leftwards = sweep % 2 === 0;
    for (const column of leftwards ? [...columns].reverse() : columns) {
      place(column, (item) => (leftwards || !item.before.length ? item.after : item.before));
    }
  }
  const items = columns.flat();
  const top = items.reduce((least, item) => Math.min(least, item.y - item.height / 2), Infinity);
  let left = MARGIN, height = 0;
  for (const column of columns) {
    const width = Math.max(...column.map((item) => item.width));
    for (const item of column) {
      item.x = left + width / 2;
      item.y += MARGIN - top;
      item.span = width;
      height = Math.max(height, item.y + item.height / 2 + MARGIN);
    }
    left += width + COLUMN_GAP;
  }
  return { width: left - COLUMN_GAP + MARGIN, height };
}

// Each box goes in the last column it can, so that a weight stands just before the layer that uses it.
function assignColumns(boxes, edges) {
  for (const box of boxes) Object.assign(box, { column: 0, y: 0, before: [], after: [] });
  for (const { from, to } of [...edges].reverse()) from.column = Math.min(from.column, to.column - 1);
  const first = Math.min(...boxes.map((box) => box.column));
  const columns = Array.from({ length: 1 - first }, () => []);
  for (const box of boxes) columns[(box.column -= first)].push(box);
  return columns;
}

// A long edge gets a place in each column it crosses, and so goes round the boxes there.
function addBends(columns, edges) {
  const affordable = edges.reduce((sum, { from, to }) => sum + to.column - from.column, 0) < MAX_BENDS;
  for (const edge of edges) {
    edge.points = [edge.from];
    for (let column = edge.from.column + 1; affordable && column < edge.to.column; column++) {
      const bend = { width: 0, height: 0, y: 0, before: [], after: [] };
      columns[column].push(bend);
      edge.points.push(bend);
    }
    edge.points.push(edge.to);
    edge.points.slice(1).forEach((point, index) => {
      point.before.push(edge.points[index]);
      edge.points[index].after.push(point);
    });
  }
}

// Puts each item level with its neighbours. Items that would overlap move apart as a block.
function place(column, neighbours) {
  for (const item of column) {
    const near = neighbours(item);
    item.wish = near.length ? near.reduce((sum, other) => sum + other.y, 0) / near.length : item.y;
  }
  column.sort((a, b) => a.wish - b.wish || (a.lean ?? 0) - (b.lean ?? 0));
  const blocks = [];
  let offset = 0;
  for (const item of column) {
    item.offset = offset + item.height / 2;
    offset += item.height + ROW_GAP;
    const weight = item.before.length ? 1 : 0.02; // results keep their line, and leaves give way
    let block = { items: [item], weight, shift: item.wish - item.offset };
    while (blocks.length && blocks.at(-1).shift > block.shift) {
      const above = blocks.pop(), total = above.weight + block.weight;
      const shift = (above.shift * above.weight + block.shift * block.weight) / total;
      block = { items: above.items.concat(block.items), weight: total, shift };
    }
    blocks.push(block);
  }
  for (const block of blocks) for (const item of block.items) item.y = item.offset + block.shift;
}
