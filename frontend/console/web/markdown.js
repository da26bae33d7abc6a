// The Markdown that models write, as nodes. Any prefix of a text renders, so it can be streamed.
//
// Each `read` function takes the lines and the index of one. If its kind of block starts there,
// it returns the block's node and the index after it.

import { copyButton } from "./copy.js";
import { element } from "./dom.js";
import { renderInline } from "./markdown_inline.js";

const MAX_DEPTH = 12; // Of lists and quotes. What lies deeper is plain text.
const MAX_COLUMNS = 64;
const TAB = "    ";

const FENCE = /^( *)(`{3,}(?=[^`]*$)|~{3,}) *(\S*)/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)])(?: {1,4}|$)/;

const isBlank = (line) => line.trim() === "";
const indentOf = (line) => /^[ \t]*/.exec(line)[0].replaceAll("\t", TAB).length;

// Tabs beyond `width` stay tabs, as a Makefile needs them.
function dedent(line, width) {
  let rest = line;
  for (let left = Math.min(width, indentOf(line)); left > 0; left--) {
    rest = rest.replace(/^\t/, TAB).slice(1);
  }
  return rest;
}

// The first index from `start` on whose line fails the test.
function skipWhile(lines, start, test) {
  let end = start;
  while (end < lines.length && test(lines[end], end)) end++;
  return end;
}

export function codeBlock(language, code) {
  return element(
    "div",
    { class: "code" },
    element("div", {}, element("span", {}, language), copyButton("Copy the code", () => code)),
    element("pre", { tabindex: 0 }, element("code", {}, code)),
  );
}

function readFence(lines, start) {
  const match = FENCE.exec(lines[start]);
  if (!match) return null;
  const [, indent, fence, language] = match;
  const closes = (line) =>
    indentOf(line) < indent.length + 4 &&
    line.trim().startsWith(fence) &&
    line.trim().replaceAll(fence[0], "") === "";
  const end = skipWhile(lines, start + 1, (line) => !closes(line));
  const code = lines.slice(start + 1, end).map((line) => dedent(line, indent.length));
  return [codeBlock(language, code.join("\n")), end + 1];
}

function readIndentedCode(lines, start) {
  if (indentOf(lines[start]) < 4) return null;
  const end = skipWhile(lines, start, (line) => isBlank(line) || indentOf(line) >= 4);
  const code = lines.slice(start, end).map((line) => dedent(line, 4));
  return [codeBlock("", code.join("\n").trimEnd()), end];
}

function readHeading(lines, start) {
  const match = HEADING.exec(lines[start]);
  if (!match) return null;
  // The page has the first two levels.
  const tag = `h${Math.min(match[1].length + 2, 6)}`;
  return [element(tag, {}, renderInline(match[2].trim().replace(/ #+$/, ""))), start + 1];
}

function readRule(lines, start) {
  return RULE.test(lines[start]) ? [element("hr"), start + 1] : null;
}

function readQuote(lines, start, depth) {
  const end = skipWhile(lines, start, (line) => QUOTE.test(line));
  if (end === start) return null;
  const inner = lines.slice(start, end).map((line) => line.replace(QUOTE, ""));
  return [element("blockquote", {}, renderBlocks(inner, depth + 1)), end];
}

function readItem(lines, start, depth) {
  const [marker, indent] = ITEM.exec(lines[start]);
  // Models often indent by two under "1. ", where CommonMark asks for three.
  const belongs = (line, i) =>
    isBlank(line) ||
    indentOf(line) >= indent.length + 2 ||
    (!isBlank(lines[i - 1]) && !startsBlock(lines, i));
  const end = skipWhile(lines, start + 1, belongs);
  const rest = lines.slice(start + 1, end).map((line) => dedent(line, marker.length));
  const blocks = renderBlocks([lines[start].slice(marker.length), ...rest], depth + 1);
  return [element("li", {}, blocks), end];
}

function readList(lines, start, depth) {
  const kindAt = (i) => {
    const match = i < lines.length && !RULE.test(lines[i]) && ITEM.exec(lines[i]);
    return match ? (match[2] ? "ol" : "ul") : null;
  };
  const kind = kindAt(start);
  if (!kind) return null;
  const list = element(kind, { start: ITEM.exec(lines[start])[2] });
  let end = start;
  while (kindAt(end) === kind) {
    const [item, next] = readItem(lines, end, depth);
    list.append(item);
    end = next;
  }
  return [list, end];
}

function splitCells(line) {
  const inner = line.trim().replace(/^\||(?<!\\)\|$/g, "");
  return inner.split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll("\\|", "|"));
}

// Each column's alignment, if a table starts here.
function tableColumns(lines, start) {
  if (!lines[start].includes("|") || !lines[start + 1]?.includes("-")) return null;
  const rules = splitCells(lines[start + 1]);
  if (rules.length > MAX_COLUMNS || rules.length !== splitCells(lines[start]).length) return null;
  if (!rules.every((rule) => /^:?-+:?$/.test(rule))) return null;
  return rules.map((rule) => (rule.endsWith(":") ? (rule[0] === ":" ? "center" : "right") : null));
}

function readTable(lines, start) {
  const columns = tableColumns(lines, start);
  if (!columns) return null;
  const row = (tag, line) => {
    const cells = splitCells(line);
    const cell = (align, i) => element(tag, { class: align }, renderInline(cells[i] ?? ""));
    return element("tr", {}, columns.map(cell));
  };
  const end = skipWhile(lines, start + 2, (line) => line.includes("|"));
  const head = element("thead", {}, row("th", lines[start]));
  const body = element("tbody", {}, lines.slice(start + 2, end).map((line) => row("td", line)));
  return [element("div", { class: "table", tabindex: 0 }, element("table", {}, head, body)), end];
}

function startsBlock(lines, i) {
  const marked = [FENCE, HEADING, RULE, QUOTE, ITEM].some((pattern) => pattern.test(lines[i]));
  return marked || tableColumns(lines, i) !== null;
}

function readParagraph(lines, start) {
  const end = skipWhile(lines, start + 1, (line, i) => !isBlank(line) && !startsBlock(lines, i));
  const text = lines.slice(start, end).map((line) => line.trim());
  return [element("p", {}, renderInline(text.join("\n"))), end];
}

const READERS = [
  readFence,
  readHeading,
  readRule,
  readQuote,
  readList,
  readIndentedCode,
  readTable,
  readParagraph,
];

function renderBlocks(lines, depth) {
  if (depth > MAX_DEPTH) return [element("p", {}, lines.join("\n"))];
  const nodes = [];
  let start = 0;
  while ((start = skipWhile(lines, start, isBlank)) < lines.length) {
    let block = null;
    for (const read of READERS) block ??= read(lines, start, depth);
    nodes.push(block[0]);
    start = block[1];
  }
  return nodes;
}

export const renderMarkdown = (text) => renderBlocks(text.split(/\r?\n/), 0);
