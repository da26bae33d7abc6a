// The API key, and the dialog that asks for it.

import { byId } from "./dom.js";
import { tabStorage } from "./storage.js";

const dialog = byId("key-dialog");
let key = tabStorage.load("key");
let refused = false;

export const currentKey = () => key;

// While this holds, asking the server again would only add to its count of errors.
export const keyIsNeeded = () => refused;

export function askForKey(error = "") {
  byId("key-error").textContent = error;
  byId("forget-key").hidden = key === null;
  if (!dialog.open) dialog.showModal();
}

// `sent` is what a request that got a 401 carried. The user may have replaced it since.
export function onKeyRefused(sent) {
  if (sent !== key || refused) return;
  refused = true;
  byId("change-key").hidden = false;
  askForKey(sent === null ? "" : "The server does not accept that key.");
}

function useKey(value) {
  key = value;
  refused = false;
  tabStorage.save("key", key);
  byId("key").value = "";
  dialog.close();
}

export function startKey() {
  byId("change-key").hidden = key === null;
  byId("change-key").addEventListener("click", () => askForKey());
  byId("forget-key").addEventListener("click", () => useKey(null));
  byId("key-form").addEventListener("submit", (event) => {
    event.preventDefault();
    useKey(byId("key").value.trim());
  });
}
