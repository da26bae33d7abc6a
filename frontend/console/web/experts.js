// The expert cache's hit rate, by layer.

import { byId, element, setChildren, setText, styled } from "./dom.js";
import { bytes, percent } from "./format.js";

// Rates are over this many polls in which the model ran, so that they follow a resize and do not
// fade while the server is idle.
const RECENT_POLLS = 20;

let history = [];

const uses = (stats) => stats.hits + stats.misses;

function remember(stats) {
  const growth = history.length > 0 ? uses(stats) - uses(history.at(-1)) : 1;
  if (growth < 0) history = []; // The scheduler has restarted.
  if (growth !== 0) history = [...history.slice(-RECENT_POLLS), stats];
}

// NaN if no expert was chosen.
function hitRate(now, before) {
  return (now.hits - (before?.hits ?? 0)) / (uses(now) - (before ? uses(before) : 0));
}

function layerBar(rate, index) {
  const text = `Layer ${index}: ${percent(rate)}`;
  const bar = element("li", { title: text }, element("span", { class: "unseen" }, text));
  return styled(bar, "--share", `${(100 * (rate || 0)).toFixed(1)}%`);
}

function facts(stats) {
  const speed = (value) => (value === null ? "–" : `${bytes(value)}/s`);
  const shown = {
    Strategy: stats.strategy,
    Fetched: bytes(stats.bytes_fetched),
    "Fetch speed": speed(stats.fetch_bytes_per_second),
    "Misses on CPU": percent(stats.cpu_share),
  };
  return Object.entries(shown).map(([name, value]) =>
    element("div", {}, element("dt", {}, name), element("dd", {}, value)),
  );
}

// Takes `experts` of /v1/stats. A model whose experts are all resident has no cache to show.
export function showExperts(stats) {
  byId("experts").hidden = !stats?.layers.length;
  if (byId("experts").hidden) return;
  remember(stats);
  const before = history.length > 1 ? history[0] : null;
  const period = before ? "in recent steps" : "since the start";
  const summary = `${percent(hitRate(stats, before))} hits ${period}`;
  setText(byId("experts-summary"), uses(stats) > 0 ? summary : "Not used yet");
  const rates = stats.layers.map((layer, i) => hitRate(layer, before?.layers[i]));
  setChildren(byId("layers"), rates.map(layerBar));
  const ends = ["Layer 0", "Hit rate, 0 to 100%", `Layer ${rates.length - 1}`];
  setChildren(byId("layers-axis"), ends.map((text) => element("span", {}, text)));
  setChildren(byId("experts-facts"), facts(stats));
}
