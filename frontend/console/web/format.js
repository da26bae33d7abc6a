// Numbers as people read them. One that is not known is a dash.

const known = (format) => (value) => (Number.isFinite(value) ? format(value) : "–");

export const count = known((value) => Math.round(value).toLocaleString("en-US"));

export const figure = known((value) =>
  value >= 100 ? count(value) : String(Number(value.toPrecision(3))),
);

export const percent = known((share) => `${Math.round(100 * share)}%`);

export const duration = known((milliseconds) => {
  if (milliseconds < 999.5) return `${figure(milliseconds)} ms`;
  if (milliseconds < 120_000) return `${figure(milliseconds / 1000)} s`;
  return `${count(milliseconds / 60_000)} min`;
});

// In powers of 1,000, as in the server's log.
export const bytes = known((value) => {
  const units = ["B", "kB", "MB", "GB", "TB"];
  let power = 0;
  while (value >= 999.5 * 1000 ** power && power < units.length - 1) power++;
  return `${figure(value / 1000 ** power)} ${units[power]}`;
});

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

// The first token is the prompt's work, so a reply's speed counts from it.
export function tokensPerSecond(tokens, millisecondsAfterFirst) {
  if (!(tokens > 1 && millisecondsAfterFirst > 0)) return null;
  return (1000 * (tokens - 1)) / millisecondsAfterFirst;
}
