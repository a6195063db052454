// Requests to the server. Every failure becomes an `Error` whose message can be shown to the user.
import { getElement } from "./dom.js";

const IDLE_TIMEOUT_MS = 30_000; // a stream has a heartbeat every 5 s
const UNREACHABLE = "The server cannot be reached. Check that gofa serve is running, and try again.";
const NOT_RESPONDING = "The server is not responding. Try again.";
const DISCONNECTED = "The connection was lost before the answer was complete.";

async function describeHttpError(response) {
  if (response.status === 401) {
    getElement("key-field").hidden = false;
    return getElement("key").value.trim() ? "That API key is wrong." : "This server needs an API key.";
  }
  const message = (await response.json().catch(() => null))?.error?.message; // a proxy sends HTML
  if (typeof message === "string") return formatMessage(message);
  if (response.status === 504) return NOT_RESPONDING;
  if ([502, 503].includes(response.status)) return UNREACHABLE;
  return `The server refused the request (HTTP ${response.status}).`;
}

export const formatMessage = (text) => text.replace(/^./, (first) => first.toUpperCase()).replace(/(?<![.?!])$/, ".");

/** Yields the response's text as it arrives. Aborting `signal` throws its reason. */
async function* readResponse(path, body, signal) {
  const key = getElement("key").value.trim();
  if (/[^!-~]/.test(key)) throw new Error("That API key is wrong.");
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const timeout = new AbortController();
  const combinedSignal = AbortSignal.any([timeout.signal, signal].filter(Boolean));
  let timer;
  const waitFor = (promise, failureMessage) => {
    clearTimeout(timer);
    timer = setTimeout(() => timeout.abort(new Error(NOT_RESPONDING)), IDLE_TIMEOUT_MS);
    return promise.catch(() => Promise.reject(combinedSignal.reason ?? new Error(failureMessage)));
  };
  try {
    const options = { headers, signal: combinedSignal, ...(body && { method: "POST", body: JSON.stringify(body) }) };
    const response = await waitFor(fetch(path, options), UNREACHABLE);
    if (!response.ok) throw new Error(await describeHttpError(response));
    // A proxy's login page, for example, has status 200.
    if (!/json|event-stream/.test(response.headers.get("Content-Type"))) throw new Error(UNREACHABLE);
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let chunk; !(chunk = await waitFor(reader.read(), DISCONNECTED)).done;) yield chunk.value;
  } finally {
    clearTimeout(timer);
  }
}

export async function fetchJson(path, query = {}, signal = null) {
  let text = "";
  for await (const chunk of readResponse(`${path}?${new URLSearchParams(query)}`, null, signal)) text += chunk;
  return JSON.parse(text);
}

/** Returns the whole answer, and calls `onText` with each piece of it as it is generated. */
export async function streamAnswer(body, signal, onText) {
  let buffer = "";
  for await (const chunk of readResponse("ask", { ...body, stream: true, graph: true }, signal)) {
    const blocks = (buffer + chunk).split("\n\n");
    buffer = blocks.pop();
    for (const block of blocks.filter((text) => text.startsWith("data: "))) {
      const event = JSON.parse(block.slice("data: ".length));
      if (event.error) throw new Error(formatMessage(event.error.message));
      if ("answer" in event) return event;
      onText(event.text);
    }
  }
  throw new Error(DISCONNECTED);
}
