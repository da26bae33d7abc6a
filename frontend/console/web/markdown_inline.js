// The Markdown inside a paragraph: code, emphasis and links. HTML stays text.

import { element } from "./dom.js";

// A model that repeats one character must not cost quadratic time or unbounded depth, so this and
// the lengths in TOKEN are limited.
const MAX_OPEN_MARKS = 16;

const TOKEN = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<!`)(?<ticks>`+)(?!`)(?<code>[^]+?)(?<!`)\k<ticks>(?!`)/,
    /(?<image>!?)\[(?<label>(?:[^[\]]|\[[^[\]]{0,200}\]){0,1000})\]/.source +
      /\(<?(?<target>(?:[^\s()<>]|\([^\s()]{0,200}\)){0,2000})>?(?: "[^"]{0,200}")?\)/.source,
    /<(?<bracketed>https?:\/\/[^\s<>]{1,2000})>/,
    /\b(?<bare>https?:\/\/(?:[^\s()<>`]|\([^\s()]{0,200}\)){1,2000}(?<![.,;:!?'"*_~\]]))/,
    /&(?<entity>amp|lt|gt|quot|nbsp);/,
    /(?<newline>\\?\n|<br ?\/?>)/,
    /(?<marks>\*+|_+|~~+)/,
  ]
    .map((part) => part.source ?? part)
    .join("|"),
  "g",
);
const ENTITIES = { amp: "&", lt: "<", gt: ">", quot: '"', nbsp: "\u00a0" };

// Only an absolute address of the web or of mail becomes a link. Its title shows where it leads.
function link(target, children) {
  const url = URL.canParse(target) ? new URL(target) : null;
  if (!["http:", "https:", "mailto:"].includes(url?.protocol)) return element("span", {}, children);
  const attributes = { href: url.href, title: url.href, rel: "noopener noreferrer" };
  return element("a", { ...attributes, target: "_blank" }, children);
}

// An image is only linked to: fetching it would hand whatever its address holds to another host.
function tokenNode(token, inLink) {
  if (token.escaped) return token.escaped;
  if (token.entity) return ENTITIES[token.entity];
  if (token.newline) return element("br");
  if (token.ticks) {
    return element("code", {}, token.code.replaceAll("\n", " ").replace(/^ (.+) $/, "$1"));
  }
  const address = token.bracketed ?? token.bare;
  let label = [address];
  if (token.image) label = [`Image: ${token.label || token.target}`];
  else if (!address) label = renderInline(token.label, true);
  return inLink ? element("span", {}, label) : link(address ?? token.target, label);
}

// CommonMark's rule for whether marks cling to the character `inner`, with `outer` beyond them.
function clings(mark, inner, outer) {
  const isWord = (character) => !/[\s\p{P}\p{S}]/u.test(character);
  if (/\s/.test(inner)) return false;
  return !isWord(outer) || (mark !== "_" && isWord(inner));
}

// Wraps what follows each matching opener in `nodes`. Returns the marks that found none.
function closeMarks(marks, nodes, openers) {
  while (marks) {
    const depth = openers.findLastIndex((index) => nodes[index][0] === marks[0]);
    if (depth < 0) break;
    const index = openers[depth];
    const used = Math.min(2, marks.length, nodes[index].length);
    const tag = marks[0] === "~" ? "s" : ["em", "strong"][used - 1];
    nodes.push(element(tag, {}, nodes.splice(index + 1)));
    nodes[index] = nodes[index].slice(used);
    marks = marks.slice(used);
    openers.length = nodes[index] ? depth + 1 : depth;
  }
  return marks;
}

// Returns nodes and strings.
export function renderInline(text, inLink = false) {
  const nodes = [];
  const openers = []; // Where `nodes` has marks that wait for their match.
  let end = 0;
  for (const { 0: source, index, groups: token } of text.matchAll(TOKEN)) {
    nodes.push(text.slice(end, index));
    end = index + source.length;
    if (!token.marks) {
      nodes.push(tokenNode(token, inLink));
    } else if (source.length > 3) {
      nodes.push(source);
    } else {
      const [before, after] = [text[index - 1] ?? " ", text[end] ?? " "];
      const rest = clings(source[0], before, after) ? closeMarks(source, nodes, openers) : source;
      const opens = rest && clings(source[0], after, before) && openers.length < MAX_OPEN_MARKS;
      if (opens) openers.push(nodes.length);
      nodes.push(rest);
    }
  }
  return [...nodes, text.slice(end)].filter((node) => node !== "");
}
