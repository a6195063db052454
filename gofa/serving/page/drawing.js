// Draws a subgraph with Cytoscape, as a spanning tree in which every node has its own row, so that no labels overlap.
// The tree grows to the right if it fits the width, and is indented like an outline otherwise. It is never scaled.
// A button lies over each node, for the pointer, the keyboard and screen readers.
import { fetchJson } from "./api.js";
import { createButton, createElement, createText, formatCount, formatNumber } from "./dom.js";

const INITIAL_NODES = 12;
const FONT_FAMILY = "system-ui, sans-serif";
const NODE_FONT_SIZE = 14,
  EDGE_FONT_SIZE = 12,
  LINE_HEIGHT = 1.25;
const PADDING = 8,
  ROW_GAP = 12,
  ELBOW = 16,
  EDGE_MARGIN = 40;
const MIN_COLUMN_WIDTH = 130,
  MAX_NODE_WIDTH = 260,
  MAX_LABEL_WIDTH = 130,
  MAX_INDENT = 36;
const ruler = document.createElement("canvas").getContext("2d");

/** Returns the lines of `text` and their size in pixels. Words are broken only if they exceed `maxWidth`. */
function wrapText(text, fontSize, maxWidth) {
  ruler.font = `${fontSize}px ${FONT_FAMILY}`;
  const measureWidth = (line) => ruler.measureText(line).width;
  const lines = [""];
  for (const word of text.replace(/\s+/g, " ").split(/(?= )/)) {
    for (const piece of measureWidth(word) > maxWidth ? [...word] : [word]) {
      if (lines.at(-1) && measureWidth(lines.at(-1) + piece) > maxWidth) lines.push(piece.trimStart());
      else lines[lines.length - 1] += piece;
    }
  }
  const height = text ? lines.length * fontSize * LINE_HEIGHT : 0;
  return { text: lines.join("\n"), width: Math.ceil(Math.max(...lines.map(measureWidth))), height };
}

/** Returns a breadth-first forest of `{node, parent, children, depth}` by id, rooted at the question's nodes. */
function buildForest(nodes, edges) {
  const forest = new Map(),
    nodesById = new Map(nodes.map((node) => [node.id, node]));
  for (const root of [...nodes.filter((node) => node.role === "asked"), ...nodes]) {
    if (forest.has(root.id)) continue;
    const queue = [{ node: root, parent: null, children: [], depth: 0 }];
    forest.set(root.id, queue[0]);
    for (const parent of queue) {
      for (const { source, target } of edges) {
        const id = source === parent.node.id ? target : target === parent.node.id ? source : null;
        if (!nodesById.has(id) || forest.has(id)) continue;
        const child = { node: nodesById.get(id), parent, children: [], depth: parent.depth + 1 };
        forest.set(id, child);
        parent.children.push(child);
        queue.push(child);
      }
    }
  }
  return forest;
}

/** Returns the nodes to draw at first: the question's, then the paths to the answers, then the rest. */
function selectInitialNodes(nodes, edges) {
  const forest = buildForest(nodes, edges),
    selected = new Set();
  for (const node of ["asked", "answer", "read"].flatMap((role) => nodes.filter((node) => node.role === role))) {
    if (selected.size >= INITIAL_NODES) break;
    for (let item = forest.get(node.id); item; item = item.parent) selected.add(item.node);
  }
  return nodes.filter((node) => selected.has(node));
}

function describeTreeEdge({ node, parent }, edges, isDirected) {
  const findEdges = (from, to) => edges.filter(({ source, target }) => source === from.id && target === to.id);
  const [forward, backward] = [findEdges(parent.node, node), findEdges(node, parent.node)];
  const texts = [
    ...forward.map(({ text }) => text),
    ...backward.map(({ text }) => (isDirected && text ? `← ${text}` : text)),
  ];
  const label = [...new Set(texts)].filter(Boolean).join(", ");
  return {
    label: label.length > 80 ? `${label.slice(0, 79)}…` : label,
    targetArrow: isDirected && forward.length ? "triangle" : "none",
    sourceArrow: isDirected && backward.length ? "triangle" : "none",
  };
}

/** Gives each item of `forest` a `box` and its edge a `path` and a `label`. Returns the height in pixels. */
function layOutForest(forest, edges, isDirected, width) {
  const items = [...forest.values()],
    maxDepth = Math.max(...items.map(({ depth }) => depth));
  const columnGap = MAX_LABEL_WIDTH + EDGE_MARGIN;
  const columnWidth = Math.min(MAX_NODE_WIDTH, (width - 2 - maxDepth * columnGap) / (maxDepth + 1));
  const isOutline = columnWidth < MIN_COLUMN_WIDTH;
  const indent = Math.min(MAX_INDENT, width / 2 / Math.max(maxDepth, 1));
  for (const item of items) {
    const { node, parent, depth } = item;
    const maxWidth = isOutline ? width - 2 - depth * indent : columnWidth;
    const hasNamesake = items.some((other) => other !== item && other.node.name === node.name);
    item.name = wrapText(hasNamesake ? `${node.name} (${node.id})` : node.name, NODE_FONT_SIZE, maxWidth - 2 * PADDING);
    item.box = { width: Math.max(item.name.width + 2 * PADDING, MAX_INDENT), height: item.name.height + 2 * PADDING };
    item.edge = parent && describeTreeEdge(item, edges, isDirected);
    item.label = wrapText(item.edge?.label ?? "", EDGE_FONT_SIZE, isOutline ? maxWidth : MAX_LABEL_WIDTH);
  }
  const getMaximum = (group, getValue) => Math.max(0, ...group.map(getValue));
  const columnLefts = [1];
  for (let depth = 0; depth < maxDepth; depth++) {
    const [column, next] = [depth, depth + 1].map((value) => items.filter((item) => item.depth === value));
    const step =
      getMaximum(column, ({ box }) => box.width) +
      Math.max(
        40,
        getMaximum(next, ({ label }) => label.width),
      );
    columnLefts.push(columnLefts[depth] + (isOutline ? indent : step + EDGE_MARGIN));
  }
  const rows = [];
  const addToRows = (item, startsRow) => {
    if (startsRow) rows.push([]);
    rows.at(-1).push(item);
    item.children.forEach((child, index) => addToRows(child, isOutline || index > 0));
  };
  for (const item of items) if (!item.parent) addToRows(item, true);
  let top = 1;
  for (const row of rows) {
    const above = getMaximum(row, ({ box, label }) =>
      isOutline ? box.height / 2 + label.height : Math.max(box.height / 2, label.height + 3),
    );
    for (const { box, depth } of row) Object.assign(box, { left: columnLefts[depth], y: top + above });
    top += above + getMaximum(row, ({ box }) => box.height / 2) + ROW_GAP;
  }
  for (const item of items.filter(({ parent }) => parent)) {
    const { box, label, parent } = item,
      end = { x: box.left, y: box.y };
    if (isOutline) {
      const x = parent.box.left + indent / 3;
      item.path = [{ x, y: parent.box.y + parent.box.height / 2 }, { x, y: box.y }, end];
      label.offset = { x: label.width / 2 + 2, y: -(box.height + label.height) / 2 - 1 };
    } else {
      const x =
        columnLefts[parent.depth] +
        getMaximum(
          items.filter(({ depth }) => depth === parent.depth),
          ({ box }) => box.width,
        ) +
        ELBOW;
      const bends =
        box.y === parent.box.y
          ? []
          : [
              { x, y: parent.box.y },
              { x, y: box.y },
            ];
      item.path = [{ x: parent.box.left + parent.box.width, y: parent.box.y }, ...bends, end];
      label.offset = { x: -label.width / 2 - ELBOW + 4, y: -label.height / 2 - 3 };
    }
  }
  return top - ROW_GAP + 2;
}

const getCenter = ({ left, y, width }) => ({ x: left + width / 2, y });

/** Converts a polyline to Cytoscape's style, in which bends are relative to the line between the ends. */
function buildPathStyle({ path, box, parent }) {
  const [start, ...bends] = path,
    end = bends.pop();
  const formatEndpoint = (point, center) => `${point.x - center.x}px ${point.y - center.y}px`;
  const [dx, dy] = [end.x - start.x, end.y - start.y],
    length = Math.hypot(dx, dy);
  return {
    "source-endpoint": formatEndpoint(start, getCenter(parent.box)),
    "target-endpoint": formatEndpoint(end, getCenter(box)),
    ...(bends.length && {
      "curve-style": "round-segments",
      "edge-distances": "endpoints",
      "segment-radii": 6,
      "segment-weights": bends.map(({ x, y }) => ((x - start.x) * dx + (y - start.y) * dy) / length ** 2),
      "segment-distances": bends.map(({ x, y }) => ((y - start.y) * dx - (x - start.x) * dy) / length),
    }),
  };
}

function renderForest(container, forest, otherEdges, isDirected) {
  const getColor = (name) => getComputedStyle(container).getPropertyValue(`--${name}`).trim();
  const text = { "font-family": FONT_FAMILY, "text-wrap": "wrap", "text-max-width": 9999, "line-height": LINE_HEIGHT };
  const line = { width: 1.5, "curve-style": "straight", "line-color": getColor("edge") };
  const cy = cytoscape({
    container,
    style: [
      {
        selector: "node",
        style: {
          ...text,
          shape: "round-rectangle",
          "text-valign": "center",
          "font-size": NODE_FONT_SIZE,
          "border-width": 1.5,
          color: getColor("text"),
        },
      },
      {
        selector: "edge",
        style: {
          ...text,
          ...line,
          "font-size": EDGE_FONT_SIZE,
          color: getColor("muted"),
          "source-arrow-color": getColor("edge"),
          "target-arrow-color": getColor("edge"),
        },
      },
    ],
  });
  // Cytoscape's nodes and edges share one namespace of ids, so the graph's own ids are not used.
  const ids = new Map([...forest.keys()].map((id, index) => [id, `node ${index}`]));
  for (const { node, name, box } of forest.values()) {
    const colors = { "background-color": getColor(`${node.role}-fill`), "border-color": getColor(node.role) };
    cy.add({ data: { id: ids.get(node.id) }, position: getCenter(box) }).style({
      label: name.text,
      width: box.width,
      height: box.height,
      ...colors,
    });
  }
  for (const { source, target } of otherEdges) {
    const style = {
      "curve-style": "unbundled-bezier",
      "line-style": "dashed",
      opacity: 0.45,
      "target-arrow-shape": isDirected ? "triangle" : "none",
    };
    cy.add({ data: { source: ids.get(source), target: ids.get(target) } }).style(style);
  }
  for (const item of [...forest.values()].filter(({ parent }) => parent)) {
    cy.add({ data: { source: ids.get(item.parent.node.id), target: ids.get(item.node.id) } }).style({
      ...buildPathStyle(item),
      "source-arrow-shape": item.edge.sourceArrow,
      "target-arrow-shape": item.edge.targetArrow,
      "target-label": item.label.text,
      "target-text-margin-x": item.label.offset.x,
      "target-text-margin-y": item.label.offset.y,
    });
  }
  return cy;
}

/** A drawing of `graph`, the subgraph of an answer. `onSelect(node)` is called to ask about a node. */
export class GraphDrawing {
  #graph;
  #onSelect;
  #nodes;
  #edges;
  #cy = null;
  #width = 0;
  #neighborOffsets = new Map();
  #canvas = createElement("div.canvas");
  #buttons = createElement("div.node-buttons");
  #details = createElement("div.node-details");
  #caption = createElement("figcaption.note");
  #observer = new ResizeObserver(
    () => this.element.clientWidth !== this.#width && requestAnimationFrame(() => this.#render()),
  );
  element = createElement(
    "figure.drawing",
    createElement("div.layers", this.#canvas, this.#buttons),
    this.#caption,
    this.#details,
  );

  constructor(graph, onSelect) {
    this.#graph = graph;
    this.#onSelect = onSelect;
    this.#nodes = selectInitialNodes(graph.nodes, graph.edges);
    this.#edges = [...graph.edges];
    this.#details.setAttribute("aria-live", "polite");
  }

  /** Call once `element` is in the document. */
  show() {
    this.#render();
    this.#observer.observe(this.element);
  }

  /** Releases the canvases, until `show` is called again. */
  hide() {
    this.#observer.disconnect();
    this.#cy?.destroy();
    this.#cy = null;
  }

  #render() {
    if (!(this.#width = this.element.clientWidth)) return;
    const forest = buildForest(this.#nodes, this.#edges),
      { directed } = this.#graph;
    this.#canvas.style.height = `${layOutForest(forest, this.#edges, directed, this.#width)}px`;
    const otherEdges = this.#edges.filter(({ source, target }) => {
      const [from, to] = [forest.get(source), forest.get(target)];
      return from && to && from !== to && from.parent !== to && to.parent !== from;
    });
    const focusedId = this.#buttons.querySelector(":focus")?.dataset.id;
    this.#cy?.destroy();
    this.#cy = renderForest(this.#canvas, forest, otherEdges, directed);
    const items = [...forest.values()].sort(
      (first, second) => first.box.y - second.box.y || first.depth - second.depth,
    );
    this.#buttons.replaceChildren(...items.map((item) => this.#createNodeButton(item)));
    [...this.#buttons.children].find((button) => button.dataset.id === focusedId)?.focus();
    this.#renderCaption();
  }

  #createNodeButton({ node, name, box, parent, edge }) {
    const button = createButton(`button.node.${node.role}`, "", () => this.#expandNode(node));
    const link = parent && `${parent.node.name}, ${edge.label || "linked to"}: `;
    button.setAttribute("aria-label", `${link ?? ""}${name.text.replaceAll("\n", " ")}`);
    Object.assign(button.style, {
      left: `${box.left}px`,
      top: `${box.y - box.height / 2}px`,
      width: `${box.width}px`,
      height: `${box.height}px`,
    });
    button.title = node.text;
    button.dataset.id = node.id;
    return button;
  }

  #renderCaption() {
    const undrawn = this.#graph.nodes.filter((node) => !this.#nodes.includes(node));
    const numLeftOut = undrawn.length + this.#graph.num_left_out;
    const keys = Object.entries({ asked: "asked about", answer: "answer" })
      .filter(([role]) => this.#nodes.some((node) => node.role === role))
      .map(([role, text]) => createElement(`span.key.${role}`, text));
    const drawMore = () => {
      this.#nodes.push(...undrawn);
      this.#render();
      this.#buttons.lastChild.focus();
    };
    this.#caption.replaceChildren(...keys, createElement("span", "Select a node to expand it."));
    if (numLeftOut) this.#caption.append(createElement("span", `${formatCount(numLeftOut, "more node")} not drawn.`));
    if (undrawn.length) this.#caption.append(createButton("button.link", `Draw ${undrawn.length} more`, drawMore));
  }

  async #expandNode(node) {
    const status = createElement("p.note", "Loading its neighbors…");
    const title = createElement(
      "p",
      createText("b", node.name),
      " ",
      createElement("span.note", [node.type, `id ${node.id}`].filter(Boolean).join(", ")),
    );
    const askButton = createButton("button.link", "Ask about this node", () => this.#onSelect(node));
    this.#details.replaceChildren(
      title,
      ...(node.text === node.name ? [] : [createText("p", node.text)]),
      status,
      askButton,
    );
    try {
      const offset = this.#neighborOffsets.get(node.id) ?? 0;
      const {
        nodes: [, ...neighbors],
        edges,
        num_neighbors,
      } = await fetchJson("graph/neighbors", { id: node.id, offset });
      this.#neighborOffsets.set(node.id, offset + neighbors.length);
      for (const neighbor of neighbors.filter(({ id }) => !this.#nodes.some((drawn) => drawn.id === id))) {
        this.#nodes.push(this.#graph.nodes.find(({ id }) => id === neighbor.id) ?? { ...neighbor, role: "read" });
      }
      this.#edges = [...new Map([...this.#edges, ...edges].map((edge) => [JSON.stringify(edge), edge])).values()];
      const numRemaining = num_neighbors - offset - neighbors.length;
      status.textContent = `${formatCount(num_neighbors, "neighbor")}.${numRemaining > 0 ? ` Select it again for more: ${formatNumber(numRemaining)} remain.` : ""}`;
      this.#render();
      if (this.element.offsetHeight < 0.7 * innerHeight) this.#details.scrollIntoView({ block: "nearest" });
    } catch (error) {
      status.textContent = error.message;
    }
  }
}
