// A chart of figures over time.

import { make, shape } from "./dom.js";
import { clock } from "./format.js";

/**
 * @typedef {object} Chart
 * @property {string} label
 * @property {[name: string, style: string][]} series
 * @property {number[][]} points Each is a time, and then a value for each series. The oldest is first.
 * @property {number} span The least time that it covers.
 * @property {(peak: number) => number} top Chooses the top of the scale.
 * @property {(value: number) => string} format
 */

/** The least of 2, 4, 10, 20, 40 and so on that is enough, so that its half is round too. @param {number} peak */
export function roundTop(peak) {
  const decade = 10 ** Math.floor(Math.log10(Math.max(peak, 1)));
  return ([2, 4].find((it) => it * decade >= peak) ?? 10) * decade;
}

/** @param {Chart["series"]} series */
export const legend = (series) => series.map(([name, style]) => make("span", `key ${style}`, name));

/** @param {Chart} chart */
export function chart({ label, series, points, span, top, format }) {
  const end = points.at(-1)?.[0] ?? Date.now();
  const start = Math.min(points[0]?.[0] ?? end, end - span);
  const scale = top(Math.max(0, ...points.flatMap(([, ...values]) => values)));
  const xs = points.map(([time]) => (1000 * (time - start)) / (end - start));
  const lines = series.map(([, style], index) => {
    const line = points.map((point, at) => `${xs[at].toFixed(1)},${(100 - (100 * point[index + 1]) / scale).toFixed(1)}`).join(" ");
    const area = points.length > 0 && shape("polygon", { points: `${xs[0]},100 ${line} 1000,100` });
    return shape("g", style, area, shape("polyline", { points: line }));
  });
  // Pointing at a moment shows its figures.
  const moments = points.map(([time, ...values], at) => {
    const [left, right] = [at - 1, at + 1].map((other) => (xs[at] + (xs[other] ?? xs[at])) / 2);
    const figures = series.map(([name], index) => `${name} ${format(values[index])}`).join(", ");
    return shape("rect", { x: left, width: Math.max(right - left, 0), height: 100 }, shape("title", "", `${clock(time)}: ${figures}`));
  });
  const plot = { viewBox: "0 0 1000 100", preserveAspectRatio: "none", role: "img", "aria-label": label };
  return make("div", "chart",
    make("div", "y", [scale, scale / 2, 0].map((value) => make("span", "", format(value)))),
    shape("svg", plot, shape("path", { d: "M0 0H1000M0 50H1000M0 100H1000" }), lines, moments),
    make("div", "x", [start, (start + end) / 2, end].map((time) => make("span", "", clock(time)))),
  );
}
