// The conversation and its composer.

import { streamChat } from "./api.js";
import { byId, setChildren } from "./dom.js";
import { currentKey } from "./key.js";
import { codeBlock } from "./markdown.js";
import { tabStorage } from "./storage.js";
import { TurnView, addChunk, newTurn } from "./turn.js";

const SETTINGS = ["system", "temperature", "max_tokens", "reasoning_effort"];
const MIN_PAINT_INTERVAL_MS = 30;
const NEAR_END_PIXELS = 48;

const composer = byId("composer");
const prompt = byId("prompt");
const scroller = byId("scroller");
// On a touch screen, focus raises a keyboard over half of the page, and there is no Shift+Enter.
const touch = matchMedia("(pointer: coarse)");

let views = [];
let running = null; // The AbortController of the reply that streams.
let serverIsReady = false;

const readSettings = () =>
  Object.fromEntries(SETTINGS.map((name) => [name, composer.elements[name].value]));

function save() {
  const turns = views.map((view) => view.turn);
  tabStorage.save("chat", { turns, settings: readSettings(), draft: prompt.value });
}

// Asks for the reply to the last turn.
function buildRequest() {
  const { system, temperature, max_tokens, reasoning_effort } = readSettings();
  const messages = system.trim() ? [{ role: "system", content: system }] : [];
  for (const { turn } of views.slice(0, -1)) {
    // A message that was refused, as for its length, would get every later one refused too.
    if (turn.ending === "failed" && !turn.content) continue;
    const reply = { content: turn.content, reasoning_content: turn.reasoning || null };
    messages.push({ role: "user", content: turn.prompt }, { role: "assistant", ...reply });
  }
  messages.push({ role: "user", content: views.at(-1).turn.prompt });
  const number = (text) => (text === "" ? null : Number(text));
  return {
    messages,
    temperature: number(temperature),
    max_tokens: number(max_tokens),
    reasoning_effort: reasoning_effort || null,
  };
}

function showControls() {
  if (!running && document.activeElement === byId("stop")) focusPrompt();
  byId("welcome").hidden = views.length > 0;
  if (views.length === 0) showExample();
  byId("stop").hidden = !running;
  byId("send").hidden = Boolean(running);
  byId("send").disabled = !serverIsReady;
}

function focusPrompt() {
  if (!touch.matches) prompt.focus();
}

// Follows the reply, unless the user has scrolled away from its end.
function paint(view) {
  const below = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;
  view.render();
  if (below < NEAR_END_PIXELS) scroller.scrollTop = scroller.scrollHeight;
}

// Returns a function that asks for a paint. Painting takes a fifth of the time at most, however
// long the reply, so that it does not slow the reading of the stream whose speed is shown.
function painter(view) {
  let pending = false;
  let interval = MIN_PAINT_INTERVAL_MS;
  return () => {
    if (pending) return;
    pending = true;
    setTimeout(() => {
      const start = performance.now();
      pending = false;
      paint(view);
      interval = Math.max(MIN_PAINT_INTERVAL_MS, 4 * (performance.now() - start));
    }, interval);
  };
}

function addTurn(turn) {
  const view = new TurnView(turn, retry);
  views.push(view);
  byId("turns").append(view.node);
  return view;
}

async function ask(text) {
  const turn = newTurn(text);
  const view = addTurn(turn);
  const requestPaint = painter(view);
  running = new AbortController();
  const { signal } = running;
  showControls();
  focusPrompt();
  scroller.scrollTop = scroller.scrollHeight;
  byId("announcement").textContent = "";
  const start = performance.now();
  try {
    for await (const chunk of streamChat(buildRequest(), signal)) {
      addChunk(turn, chunk, performance.now() - start);
      requestPaint();
    }
  } catch (error) {
    turn.ending = signal.aborted ? "stopped" : "failed";
    if (!signal.aborted) turn.error = error.message;
  }
  running = null;
  paint(view);
  showControls();
  // Read out once it is whole: a live region that streams would be read out in shreds.
  if (view.node.isConnected) byId("announcement").textContent = view.spoken();
  save();
}

function retry() {
  if (running || !composer.reportValidity()) return;
  const view = views.pop();
  view.node.remove();
  ask(view.turn.prompt);
}

function submit(event) {
  event.preventDefault();
  const text = prompt.value;
  if (running || !serverIsReady || text.trim() === "") return;
  prompt.value = "";
  fitPrompt();
  ask(text);
}

function newChat() {
  running?.abort();
  views = [];
  byId("turns").replaceChildren();
  byId("announcement").textContent = "";
  showControls();
  focusPrompt();
  save();
}

function fitPrompt() {
  prompt.style.height = "auto";
  prompt.style.height = `${prompt.scrollHeight}px`;
}

function showSettings(shown) {
  byId("settings").hidden = !shown;
  byId("show-settings").setAttribute("aria-expanded", shown);
}

function restore() {
  const { turns = [], settings = {}, draft = "" } = tabStorage.load("chat") ?? {};
  for (const turn of turns) addTurn({ ...turn, ending: turn.ending ?? "stopped" });
  for (const name of SETTINGS) composer.elements[name].value = settings[name] ?? "";
  prompt.value = draft;
  fitPrompt();
  showControls();
  scroller.scrollTop = scroller.scrollHeight;
}

function showExample() {
  const command = [
    `curl ${new URL("v1/chat/completions", location.href)}`,
    ...(currentKey() === null ? [] : ['-H "Authorization: Bearer $SLUICE_API_KEY"']),
    "-H 'Content-Type: application/json'",
    `-d '{"messages": [{"role": "user", "content": "Hello"}]}'`,
  ];
  setChildren(byId("example"), [codeBlock("sh", command.join(" \\\n  "))]);
}

export function setChatReady(ready) {
  serverIsReady = ready;
  showControls();
}

export function startChat() {
  composer.addEventListener("submit", submit);
  // The browser can point at a bad value only if it is in sight.
  byId("settings").addEventListener("invalid", () => showSettings(true), { capture: true });
  byId("show-settings").addEventListener("click", () => showSettings(byId("settings").hidden));
  byId("stop").addEventListener("click", (event) => {
    // Stop takes Send's place, and so gets the second half of a double click.
    if (event.detail < 2) running?.abort();
  });
  byId("new-chat").addEventListener("click", newChat);
  prompt.addEventListener("input", fitPrompt);
  prompt.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || touch.matches) return;
    event.preventDefault();
    composer.requestSubmit();
  });
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape" && !event.isComposing) running?.abort();
  });
  addEventListener("pagehide", save);
  restore();
  focusPrompt();
}
