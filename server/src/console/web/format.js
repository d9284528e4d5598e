// Numbers and times, for people.

export const NONE = "–";

/** @param {?number} [number] */
export const count = (number) => (number == null ? NONE : Math.round(number).toLocaleString("en"));

/** A rate, which may be well under one. @param {?number} [number] */
export const rate = (number) => (number && number < 10 ? String(Number(number.toFixed(1))) : count(number));

/** @param {number} number @param {string} noun */
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {?number} [size] @param {string} [suffix] */
export function bytes(size, suffix = "") {
  if (size == null) return NONE;
  const power = Math.min(Math.max(Math.floor(Math.log2(size) / 10), 0), 5);
  const scaled = size / 1024 ** power;
  const unit = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power];
  return `${Number(scaled.toFixed(power && scaled < 100 ? 1 : 0))} ${unit}${suffix}`;
}

/** @param {?number} [size] */
export const byteRate = (size) => bytes(size, "/s");

/** @param {?number} [milliseconds] */
export function duration(milliseconds) {
  if (milliseconds == null) return NONE;
  const seconds = Math.max(milliseconds, 0) / 1000;
  if (seconds > 0 && seconds < 1) return `${Math.round(milliseconds)} ms`;
  if (seconds < 120) return `${Math.floor(seconds)} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  return seconds < 172800 ? `${rate(seconds / 3600)} h` : `${rate(seconds / 86400)} days`;
}

/**
 * As `2026-03-01 12:00:00.000`, in the browser's time zone. A record's time may be any number.
 * @param {number} time
 */
export function moment(time) {
  if (time < 0) return NONE;
  const local = new Date(time - new Date(time).getTimezoneOffset() * 60_000);
  return local.getUTCFullYear() <= 9999 ? local.toISOString().slice(0, 23).replace("T", " ") : String(time);
}

/** @param {number} time */
export const clock = (time) => moment(time).slice(11, 19);

/** The browser's time zone, as in `UTC+1`. */
export function zone() {
  const hours = -new Date().getTimezoneOffset() / 60;
  return `UTC${hours > 0 ? "+" : ""}${hours || ""}`;
}

/** A message of the node's, as a sentence. @param {string} text */
export const sentence = (text) => `${text.charAt(0).toUpperCase()}${text.slice(1)}${text.endsWith(".") ? "" : "."}`;

/** The sum of the numbers that are known, if any is. @param {(number | null | undefined)[]} numbers */
export function sum(numbers) {
  const known = numbers.filter((it) => it != null);
  return known.length ? known.reduce((total, it) => total + it) : null;
}

/** @param {string} text @param {number} most */
export const shorten = (text, most) => (text.length > most ? `${text.slice(0, most).replace(/\p{Cs}$/u, "")}…` : text);
