// The conversations that this browser keeps, and their list. Each has a key of its own, so tabs
// that write different ones never overwrite each other.

import { byId, element } from "./dom.js";
import { lastingStorage, onOtherTabsChange } from "./storage.js";

const PREFIX = "conversation.";
const TITLE_CHARACTERS = 160;
const WHEN = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

const unsaved = new Map(); // By id, those that the browser refused. They last until a reload.

// crypto.randomUUID is absent over plain HTTP.
export const newId = () => crypto.getRandomValues(new Uint32Array(2)).join("-");

// Null if there is none.
export function loadConversation(id) {
  const found = unsaved.get(id) ?? lastingStorage.load(PREFIX + id);
  return found?.turns?.length > 0 ? { ...found, id } : null;
}

export function saveConversation({ id, turns, settings }) {
  const kept = { turns, settings, updated: Date.now() };
  unsaved.delete(id);
  if (!lastingStorage.save(PREFIX + id, kept)) unsaved.set(id, kept);
  byId("unsaved").hidden = unsaved.size === 0;
}

export function deleteConversation(id) {
  unsaved.delete(id);
  lastingStorage.save(PREFIX + id, null);
  byId("unsaved").hidden = unsaved.size === 0;
}

// Calls back with the id of each that another tab changes, or with null for all.
export function onConversationChange(listener) {
  onOtherTabsChange((key) => {
    if (key === null || key.startsWith(PREFIX)) listener(key && key.slice(PREFIX.length));
  });
}

function newestFirst() {
  const keys = lastingStorage.keys().filter((key) => key.startsWith(PREFIX));
  const ids = new Set([...keys.map((key) => key.slice(PREFIX.length)), ...unsaved.keys()]);
  return [...ids].map(loadConversation).filter(Boolean).sort((a, b) => b.updated - a.updated);
}

function listItem({ id, turns, updated }, isOpen, actions) {
  const start = turns[0].prompt.trim().slice(0, TITLE_CHARACTERS) || "An image";
  const title = start.replace(/\s+/g, " ").replace(/[\ud800-\udbff]$/, "");
  const attributes = { type: "button", class: "quiet title", "aria-current": isOpen || null };
  const open = element("button", attributes, title);
  open.addEventListener("click", () => actions.open(id));
  const label = `Delete ${title}`;
  const named = { type: "button", class: "quiet", "aria-label": label };
  const remove = element("button", named, "Delete");
  remove.addEventListener("click", () => actions.remove(id));
  return element("li", {}, open, element("time", {}, WHEN.format(updated)), remove);
}

// `actions` has what to do with an id: `open` and `remove`.
export function showConversations(openId, actions) {
  const items = newestFirst().map((one) => listItem(one, one.id === openId, actions));
  byId("conversations").replaceChildren(...items);
  byId("no-conversations").hidden = items.length > 0;
}
