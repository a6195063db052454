// The conversation's state, the question form, and the graph's overview and search.
import { createTurn } from "./answers.js";
import { fetchJson, streamAnswer } from "./api.js";
import { createButton, createElement, createText, formatCount, formatNumber, getElement } from "./dom.js";

const STORAGE_KEY = `gofa conversation ${location.pathname}`;
const MAX_STORED_TURNS = 50,
  MAX_HISTORY_TURNS = 8,
  MAX_HISTORY_CHARACTERS = 900; // per question or answer
const SEARCH_DELAY_MS = 150;
const RELOADED = "The page was reloaded before the answer was complete.";
const isNarrow = () => matchMedia("(max-width: 860px)").matches;
const questionInput = getElement("question");
const actions = {
  ask: askQuestion,
  select: selectNode,
  stop: () => pendingAnswer.abort(new Error("You stopped this answer.")),
};
let turns = [],
  selectedNodes = [],
  graphFingerprint = null;
let pendingAnswer = null,
  pendingSearch = null;
let isUnloading = false; // a reload makes the pending request fail, which is no error of the server

function showError(message) {
  getElement("error").hidden = !message;
  getElement("error").textContent = message;
}

function createCountTable(title, { items, total }) {
  const rows = items.map(({ name, count }) =>
    createElement("tr", createText("td", name || "(no text)"), createElement("td.number", formatNumber(count))),
  );
  const note =
    total > items.length && createElement("p.note", `The ${items.length} most frequent of ${formatNumber(total)}.`);
  return total > 0 && createElement("section", createElement("h2", title), createElement("table", ...rows), note);
}

async function loadOverview() {
  const graph = await fetchJson("graph");
  if (graph.fingerprint === graphFingerprint) return;
  graphFingerprint = graph.fingerprint;
  document.title = `${graph.name} · gofa`;
  getElement("graph-name").textContent = graph.name;
  const parts = graph.num_parts && formatCount(graph.num_parts, graph.kind === "chat" ? "conversation" : "graph");
  const sizes = [
    parts,
    formatCount(graph.num_nodes, "node"),
    formatCount(graph.num_edges, "edge"),
    `model ${graph.model}`,
  ];
  getElement("graph-size").textContent = sizes.filter(Boolean).join(" · ");
  const tables = [
    createCountTable("Node types", graph.node_types),
    createCountTable("Relations", graph.relations),
    createCountTable("Classes", graph.classes),
  ];
  getElement("schema-tables").replaceChildren(...tables.filter(Boolean));
  const buttons = graph.examples.map(({ text, request }) =>
    createButton("button.quiet", text, (event) => event.detail > 1 || askQuestion(request, text)),
  );
  const fallback = createElement("p.note", "Find a node, select it, and ask about it.");
  getElement("example-list").replaceChildren(...(buttons.length ? buttons : [fallback]));
  getElement("examples").hidden = false;
  getElement("part-field").hidden = !graph.num_parts;
}

async function searchNodes() {
  pendingSearch?.abort();
  const { signal } = (pendingSearch = new AbortController()),
    text = getElement("search").value.trim();
  await new Promise((resolve) => setTimeout(resolve, SEARCH_DELAY_MS));
  let nodes = [],
    status = "";
  try {
    if (text) ({ nodes } = await fetchJson("graph/search", { text }, signal));
    if (text && !nodes.length) status = "No node matches.";
  } catch (error) {
    status = error.message;
  }
  if (signal.aborted) return;
  const createResult = (node) => {
    const description = [node.type, node.text === node.name ? node.id !== node.name && node.id : node.text]
      .filter(Boolean)
      .join(" · ");
    return createElement(
      "li",
      createButton(
        "button",
        createElement("span", createText("b", node.name), createText("span.note", description)),
        () => selectNode(node),
      ),
    );
  };
  getElement("search-status").textContent = status;
  getElement("search-results").replaceChildren(...nodes.map(createResult));
}

function setSelection(nodes) {
  selectedNodes = nodes;
  const createChip = (node) => {
    const chip = createButton("button.quiet.chip", `About ${node.name}`, () => {
      setSelection(selectedNodes.filter((other) => other !== node));
      questionInput.focus();
    });
    chip.title = "Remove";
    return chip;
  };
  getElement("selection").replaceChildren(...nodes.map(createChip));
}

function selectNode(node) {
  setSelection([...selectedNodes.filter(({ id }) => id !== node.id), node]);
  questionInput.focus();
}

function saveConversation() {
  try {
    sessionStorage.setItem(
      STORAGE_KEY,
      JSON.stringify({ turns: turns.slice(-MAX_STORED_TURNS), draft: questionInput.value }),
    );
  } catch {
    // Storage is full or disabled. The conversation continues, and only a reload loses it.
  }
}

function restoreConversation() {
  try {
    ({ turns, draft: questionInput.value } = JSON.parse(sessionStorage.getItem(STORAGE_KEY)));
    const lastTurn = turns.at(-1);
    if (lastTurn && !lastTurn.answer) {
      lastTurn.error ??= RELOADED;
      questionInput.value ||= lastTurn.request.question ?? "";
    }
    getElement("turns").replaceChildren(...turns.map((turn) => createTurn(turn, actions)));
  } catch {
    turns = []; // nothing is stored, or another version of the page stored it
  }
  showLastTurn();
}

function showLastTurn() {
  const element = getElement("turns").lastElementChild;
  getElement("clear").hidden = !element;
  if (!element) return;
  if (isNarrow()) getElement("schema").open = false;
  for (const details of document.querySelectorAll(".evidence")) details.open = element.contains(details);
  // Opening the evidence draws it in a later task, which changes the page's height.
  requestAnimationFrame(() => setTimeout(() => element.scrollIntoView({ block: "start" })));
}

function buildHistory() {
  const truncate = (text) => [...(text ?? "")].slice(0, MAX_HISTORY_CHARACTERS).join("");
  return turns
    .filter(({ answer }) => answer)
    .slice(-MAX_HISTORY_TURNS)
    .map(({ request, answer }) => ({
      question: truncate(request.question),
      about: request.about,
      answer: truncate(answer.answer),
    }));
}

async function askQuestion(request, label) {
  if (pendingAnswer) return;
  pendingAnswer = new AbortController();
  const turn = { label, request, text: "" },
    body = { ...request, history: buildHistory() };
  const element = createTurn(turn, actions);
  turns.push(turn);
  getElement("turns").append(element);
  getElement("ask").setAttribute("aria-disabled", "true");
  if (questionInput.value.trim() === request.question) questionInput.value = "";
  showError("");
  showLastTurn();
  saveConversation();
  try {
    turn.answer = await streamAnswer(body, pendingAnswer.signal, (text) => {
      element.querySelector(".answer-text").textContent = turn.text += text;
    });
    loadOverview().catch(() => {}); // the graph may have been updated
  } catch (error) {
    turn.error = isUnloading ? RELOADED : error.message;
    questionInput.value ||= request.question ?? "";
  }
  const hadFocus = element.contains(document.activeElement);
  element.replaceWith(createTurn(turn, actions));
  if (hadFocus) questionInput.focus();
  pendingAnswer = null;
  getElement("ask").removeAttribute("aria-disabled");
  showLastTurn();
  saveConversation();
}

function submitForm(event) {
  event.preventDefault();
  if (pendingAnswer) return;
  const readLines = (id) =>
    getElement("options").open
      ? getElement(id)
          .value.split("\n")
          .map((line) => line.trim())
          .filter(Boolean)
      : [];
  const question = questionInput.value.trim(),
    typedIds = readLines("about");
  const about = [...selectedNodes.map(({ id }) => id), ...typedIds];
  if (!question && !about.length) {
    showError("Type a question first.");
    return questionInput.focus();
  }
  const names = [...selectedNodes.map(({ name }) => name), ...typedIds].join(", ");
  const label = !question ? `Predict for ${names}` : names ? `${question} (about ${names})` : question;
  setSelection([]);
  askQuestion(
    { question: question || null, about, choices: readLines("choices"), part: getElement("part").value.trim() || null },
    label,
  );
}

function clearConversation() {
  pendingAnswer?.abort();
  for (const details of document.querySelectorAll(".evidence")) details.open = false;
  turns = [];
  getElement("turns").replaceChildren();
  showLastTurn();
  saveConversation();
  questionInput.focus();
}

const connect = () =>
  loadOverview().then(
    () => showError(""),
    (error) => showError(error.message),
  );

getElement("form").addEventListener("submit", submitForm);
getElement("ask").addEventListener("click", (event) => event.detail > 1 && event.preventDefault()); // a double click asks once
getElement("clear").addEventListener("click", clearConversation);
getElement("search").addEventListener("input", searchNodes);
getElement("key").addEventListener("change", connect);
getElement("key").addEventListener("keydown", (event) => event.key === "Enter" && (event.preventDefault(), connect()));
questionInput.addEventListener("input", () => graphFingerprint && showError(""));
addEventListener("beforeunload", () => (isUnloading = true));
addEventListener("pageshow", () => (isUnloading = false));
addEventListener("pagehide", saveConversation);
restoreConversation();
if (!isNarrow()) questionInput.focus();
connect();
