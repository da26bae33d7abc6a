// The open conversation and its composer.

import { streamChat } from "./api.js";
import {
  deleteConversation,
  loadConversation,
  newId,
  onConversationChange,
  saveConversation,
  showConversations,
} from "./conversations.js";
import { byId, setChildren } from "./dom.js";
import { contentOf, hasImages, startImages, takeImages } from "./images.js";
import { currentKey } from "./key.js";
import { codeBlock } from "./markdown.js";
import { fitText, sendOnEnter, touch } from "./message.js";
import { tabStorage } from "./storage.js";
import { TurnView, addChunk, newTurn } from "./turn.js";

const SETTINGS = ["system", "temperature", "max_tokens", "reasoning_effort"];
const PANELS = ["chats", "settings"];
const MIN_PAINT_INTERVAL_MS = 30;
const NEAR_END_PIXELS = 48;

const composer = byId("composer");
const prompt = byId("prompt");
const scroller = byId("scroller");

let openId = newId();
let views = [];
let running = null; // The AbortController of the reply that streams.
let serverIsReady = false;

const readSettings = () =>
  Object.fromEntries(SETTINGS.map((name) => [name, composer.elements[name].value]));

function save() {
  const turns = views.map((view) => view.turn);
  saveConversation({ id: openId, turns, settings: readSettings() });
  showList();
}

function showList() {
  if (!byId("chats").hidden) showConversations(openId, { open: openChat, remove: removeChat });
}

// Asks for the reply to the last turn.
function buildRequest() {
  const { system, temperature, max_tokens, reasoning_effort } = readSettings();
  const messages = system.trim() ? [{ role: "system", content: system }] : [];
  for (const { turn } of views.slice(0, -1)) {
    // A message that was refused, as for its length, would get every later one refused too.
    if (turn.ending === "failed" && !turn.content) continue;
    const reply = { content: turn.content, reasoning_content: turn.reasoning || null };
    messages.push({ role: "user", content: contentOf(turn) }, { role: "assistant", ...reply });
  }
  messages.push({ role: "user", content: contentOf(views.at(-1).turn) });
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
  const view = new TurnView(turn, (text) => resend(view, text));
  views.push(view);
  byId("turns").append(view.node);
  return view;
}

async function ask(text, images) {
  const turn = newTurn(text, images);
  const view = addTurn(turn);
  const requestPaint = painter(view);
  running = new AbortController();
  const { signal } = running;
  showControls();
  focusPrompt();
  scroller.scrollTop = scroller.scrollHeight;
  byId("announcement").textContent = "";
  save();
  const start = performance.now();
  try {
    for await (const chunk of streamChat(buildRequest(), signal)) {
      if (signal.aborted) return;
      addChunk(turn, chunk, performance.now() - start);
      requestPaint();
    }
  } catch (error) {
    if (!signal.aborted) Object.assign(turn, { ending: "failed", error: error.message });
  }
  if (!signal.aborted) endReply();
}

function endReply() {
  const view = views.at(-1);
  running = null;
  paint(view);
  showControls();
  // Read out once it is whole: a live region that streams would be read out in shreds.
  byId("announcement").textContent = view.spoken();
  save();
}

function stop() {
  if (!running) return;
  running.abort();
  views.at(-1).turn.ending ??= "stopped";
  endReply();
}

function resend(view, text) {
  if (!serverIsReady || !composer.reportValidity()) return;
  stop();
  for (const later of views.splice(views.indexOf(view))) later.node.remove();
  ask(text, view.turn.images);
}

function submit(event) {
  event.preventDefault();
  const text = prompt.value;
  if (running || !serverIsReady || (text.trim() === "" && !hasImages())) return;
  prompt.value = "";
  fitText(prompt);
  ask(text, takeImages());
}

function setSettings(settings) {
  for (const name of SETTINGS) composer.elements[name].value = settings?.[name] ?? "";
}

// An id that has no conversation begins one, with the settings as they are.
function show(id) {
  const found = loadConversation(id);
  openId = id;
  views = [];
  byId("turns").replaceChildren();
  byId("announcement").textContent = "";
  for (const turn of found?.turns ?? []) addTurn({ ...turn, ending: turn.ending ?? "unfinished" });
  if (found) setSettings(found.settings);
  showControls();
  showList();
  scroller.scrollTop = scroller.scrollHeight;
}

function openChat(id) {
  stop();
  showPanel(null);
  show(id);
  focusPrompt();
}

function removeChat(id) {
  if (id === openId) stop();
  deleteConversation(id);
  if (id === openId) show(newId());
  else showList();
  byId("show-chats").focus();
}

// While a reply runs here, this tab's version goes on as a conversation of its own.
function followOtherTab(id) {
  if (id !== null && id !== openId) {
    showList();
  } else if (running) {
    openId = newId();
    save();
  } else {
    show(openId);
  }
}

// "chats", "settings", or null for neither.
function showPanel(shown) {
  for (const name of PANELS) {
    byId(name).hidden = name !== shown;
    byId(`show-${name}`).setAttribute("aria-expanded", name === shown);
  }
  showList();
}

function leave() {
  stop();
  tabStorage.save("chat", { id: openId, settings: readSettings(), draft: prompt.value });
}

function restore() {
  const { id = newId(), settings, draft = "" } = tabStorage.load("chat") ?? {};
  show(id);
  setSettings(settings);
  prompt.value = draft;
  fitText(prompt);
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
  byId("settings").addEventListener("invalid", () => showPanel("settings"), { capture: true });
  for (const name of PANELS) {
    const toggle = () => showPanel(byId(name).hidden ? name : null);
    byId(`show-${name}`).addEventListener("click", toggle);
  }
  byId("stop").addEventListener("click", (event) => {
    // Stop takes Send's place, and so gets the second half of a double click.
    if (event.detail < 2) stop();
  });
  byId("new-chat").addEventListener("click", () => openChat(newId()));
  sendOnEnter(prompt);
  startImages();
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape" && !event.isComposing) stop();
  });
  addEventListener("pagehide", leave);
  // A page that comes back from the browser's history has missed what other tabs did.
  addEventListener("pageshow", (event) => event.persisted && restore());
  onConversationChange(followOtherTab);
  restore();
  focusPrompt();
}
