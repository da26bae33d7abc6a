// One message of the user's and the reply to it: its data, and how it is shown.

import { copyButton } from "./copy.js";
import { element, setChildren, setText } from "./dom.js";
import { count, duration, figure, plural, tokensPerSecond } from "./format.js";
import { renderMarkdown } from "./markdown.js";
import { messageNode } from "./message.js";

// Plain data, so that it can be stored. Times are milliseconds from the request's start.
export function newTurn(prompt, images = []) {
  return {
    prompt,
    images,
    content: "",
    reasoning: "",
    chunks: 0,
    usage: null,
    firstToken: null,
    lastThought: null,
    lastToken: null,
    // A finish_reason, "stopped" or "failed". Null while the reply runs, which another tab shows
    // as "unfinished".
    ending: null,
    error: "",
  };
}

export function addChunk(turn, chunk, now) {
  turn.usage = chunk.usage ?? turn.usage;
  const [choice] = chunk.choices;
  if (!choice) return;
  const { content, reasoning_content: reasoning } = choice.delta;
  turn.firstToken ??= now;
  turn.lastToken = now;
  turn.content += content ?? "";
  turn.reasoning += reasoning ?? "";
  if (reasoning) turn.lastThought = now;
  if (content || reasoning) turn.chunks++;
  turn.ending = choice.finish_reason ?? null;
}

function figures(turn) {
  const parts = [];
  if (turn.ending === "stopped") parts.push("Stopped");
  if (turn.ending === "unfinished") parts.push("Unfinished");
  if (turn.ending === "length") parts.push("Cut off at the token limit");
  if (turn.firstToken === null) return parts;
  // Only a whole reply has `usage`. Until then a chunk counts as a token, as most are.
  const tokens = turn.usage?.completion_tokens ?? turn.chunks;
  const about = turn.usage ? "" : "~";
  const speed = tokensPerSecond(tokens, turn.lastToken - turn.firstToken);
  if (speed !== null) parts.push(`${about}${figure(speed)} tok/s`);
  parts.push(`first token ${duration(turn.firstToken)}`, about + plural(tokens, "token"));
  const cached = turn.usage?.prompt_tokens_details.cached_tokens;
  if (cached) parts.push(`${count(cached)} of ${count(turn.usage.prompt_tokens)} cached`);
  return parts;
}

export class TurnView {
  #summary = element("summary");
  #thoughts = element("div", { class: "markdown" });
  #reasoning = element("details", { class: "reasoning" }, this.#summary, this.#thoughts);
  #content = element("div", { class: "markdown content" });
  #error = element("p", { class: "error" });
  #figures = element("span", { class: "figures" });
  #reply;

  // `onResend` gets the text to send in this turn's place.
  constructor(turn, onResend) {
    this.turn = turn;
    const retry = element("button", { type: "button", class: "quiet retry" }, "Retry");
    retry.addEventListener("click", () => onResend(turn.prompt));
    const copy = copyButton("Copy the reply", () => turn.content);
    const footer = element("footer", {}, this.#figures, copy, retry);
    const parts = [this.#reasoning, this.#content, this.#error, footer];
    this.#reply = element("article", { class: "reply", "aria-label": "Reply" }, parts);
    this.node = element("div", { class: "turn" }, messageNode(turn, onResend), this.#reply);
    this.#reasoning.addEventListener("toggle", () => this.render());
    this.render();
  }

  // What a screen reader says when the reply ends.
  spoken() {
    const blocks = [...this.#content.children, this.#error, this.#figures];
    return blocks.map((block) => block.textContent).join("\n");
  }

  render() {
    const { turn } = this;
    const running = turn.ending === null;
    this.#reply.setAttribute("aria-busy", running);
    this.#reasoning.hidden = turn.reasoning.trim() === "";
    const thought = `Thought for ${duration(turn.lastThought - turn.firstToken)}`;
    setText(this.#summary, running && !turn.content ? "Thinking…" : thought);
    if (this.#reasoning.open) setChildren(this.#thoughts, renderMarkdown(turn.reasoning));
    setChildren(this.#content, renderMarkdown(turn.content));
    setText(this.#error, turn.error);
    const unbroken = figures(turn).map((part) => part.replaceAll(" ", "\u00a0"));
    setText(this.#figures, unbroken.join(" · ") || (running ? "Waiting for the model" : ""));
  }
}
