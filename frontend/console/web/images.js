// The images that wait in the composer for the next message. Each is a data: URL.

import { byId, element } from "./dom.js";

let waiting = [];

export const thumbnail = (url) => element("img", { src: url, alt: "Attached image" });

function show() {
  const items = waiting.map((url, index) => {
    const named = { type: "button", class: "quiet", "aria-label": `Remove image ${index + 1}` };
    const remove = element("button", named, "×");
    remove.addEventListener("click", () => {
      waiting.splice(index, 1);
      show();
      byId("prompt").focus();
    });
    return element("li", {}, thumbnail(url), remove);
  });
  byId("images").replaceChildren(...items);
  byId("images").hidden = items.length === 0;
}

const readUrl = (file) =>
  new Promise((resolve) => {
    const reader = new FileReader();
    reader.onloadend = () => resolve(reader.result);
    reader.readAsDataURL(file);
  });

async function attach(event, { files }) {
  const images = [...files].filter((file) => file.type.startsWith("image/"));
  // A browser would leave the page to show any other file that is dropped.
  if (images.length > 0 || (event.type === "drop" && files.length > 0)) event.preventDefault();
  if (images.length === 0) return;
  const urls = await Promise.all(images.map(readUrl));
  waiting.push(...urls.filter(Boolean));
  show();
}

export const hasImages = () => waiting.length > 0;

export function takeImages() {
  const taken = waiting;
  waiting = [];
  show();
  return taken;
}

// A turn's message, as the API takes it.
export function contentOf({ prompt, images = [] }) {
  if (images.length === 0) return prompt;
  const parts = images.map((url) => ({ type: "image_url", image_url: { url } }));
  return [...parts, { type: "text", text: prompt }];
}

export function startImages() {
  const chat = byId("chat");
  byId("prompt").addEventListener("paste", (event) => {
    // Office programs put a picture of the selection beside its text.
    if (!event.clipboardData.types.includes("text/rtf")) attach(event, event.clipboardData);
  });
  chat.addEventListener("dragover", (event) => {
    if (event.dataTransfer.types.includes("Files")) event.preventDefault();
  });
  chat.addEventListener("drop", (event) => attach(event, event.dataTransfer));
}
