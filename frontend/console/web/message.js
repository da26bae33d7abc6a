// A message of the user's, and the form in which it is edited.

import { element } from "./dom.js";
import { thumbnail } from "./images.js";

// On a touch screen, focus raises a keyboard over half of the page, and there is no Shift+Enter.
export const touch = matchMedia("(pointer: coarse)");

export function fitText(textarea) {
  textarea.style.height = "auto";
  textarea.style.height = `${textarea.scrollHeight}px`;
}

// Makes a textarea grow with its text, and submit its form on Enter.
export function sendOnEnter(textarea) {
  textarea.addEventListener("input", () => fitText(textarea));
  textarea.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || touch.matches) return;
    event.preventDefault();
    textarea.form.requestSubmit();
  });
}

function editor(text, onResend, onClose) {
  const field = element("textarea", { rows: 1, "aria-label": "Edited text" }, text);
  const cancel = element("button", { type: "button", class: "quiet" }, "Cancel");
  const resend = element("button", { class: "primary" }, "Resend");
  const note = element("span", {}, "Replaces all that follows");
  const actions = element("div", { class: "actions" }, note, cancel, resend);
  const form = element("form", { class: "editor" }, field, actions);
  sendOnEnter(field);
  cancel.addEventListener("click", onClose);
  form.addEventListener("keydown", (event) => {
    if (event.key !== "Escape" || event.isComposing) return;
    event.stopPropagation(); // Or it would stop a reply too.
    onClose();
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (field.value.trim() !== "") onResend(field.value);
  });
  return { form, field };
}

export function messageNode({ prompt: text, images = [] }, onResend) {
  const edit = element("button", { type: "button", class: "quiet" }, "Edit");
  const shown = [...images.map(thumbnail), text];
  const bubble = element("article", { class: "prompt", "aria-label": "You" }, shown);
  const node = element("div", { class: "message" }, edit, bubble);
  edit.addEventListener("click", () => {
    const { form, field } = editor(text, onResend, () => {
      form.replaceWith(node);
      edit.focus();
    });
    node.replaceWith(form);
    fitText(field);
    field.focus();
    field.setSelectionRange(text.length, text.length);
  });
  return node;
}
