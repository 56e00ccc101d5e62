// Heat maps, traces, a cursor and pictures. Each draws into a container, and follows its width.

import { element } from "./page.js";

export const COLOURS = ["#1f6fb2", "#c4560c", "#2a8a4a", "#9a4fb5", "#8a6d00", "#0e8a94", "#c2376b", "#555"];

const AXIS = { stroke: "#5b6675", font: "11px system-ui", labelFont: "11px system-ui", labelSize: 14, gap: 2 };
const GRID = { grid: { stroke: "#edf0f4", width: 1 }, ticks: { show: false } };
const RAMP = [[255, 255, 255], [158, 202, 225], [49, 130, 189], [8, 48, 107]];
const SHADES = Array.from({ length: 256 }, (_, level) => {
  const place = (level / 256) * (RAMP.length - 1), [from, to] = RAMP.slice(Math.floor(place));
  return [...from.map((value, n) => value + (to[n] - value) * (place % 1)), 255];
});
const MISSING = [205, 208, 213, 255];

class Plot {
  constructor(container, height, options, xAxis, yAxis) {
    const axes = [{ ...AXIS, ...GRID, size: 22, ...xAxis }, { ...AXIS, ...GRID, size: 36, ...yAxis }];
    const fixed = { axes, height, width: container.clientWidth, legend: { show: false }, cursor: { show: false } };
    this.chart = new uPlot({ ...fixed, padding: [8, 14, 0, 0], ...options }, null, container);
    this.watcher = new ResizeObserver(() => {
      if (container.clientWidth) this.chart.setSize({ width: container.clientWidth, height });
    });
    this.watcher.observe(container);
  }

  remove() {
    this.watcher.disconnect();
    this.chart.destroy();
  }
}

const seconds = { space: 70, values: (_, ticks) => ticks.map((tick) => `${tick} s`) };

/** `level(x, y)` is from 0 to 1, or null where the value is missing. */
function paint(canvas, width, height, level) {
  Object.assign(canvas, { width, height });
  const image = new ImageData(width, height);
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < width; x++) {
      const value = level(x, y);
      const colour = value === null ? MISSING : SHADES[Math.max(0, Math.min(255, (value * 255) | 0))];
      for (let n = 0; n < 4; n++) image.data[4 * (y * width + x) + n] = colour[n];
    }
  }
  canvas.getContext("2d").putImageData(image, 0, 0);
}

/** A column for each frame. `scale(value, row)` gives its level. */
export class Heat extends Plot {
  constructor(container, rows, label, scale, height = 170) {
    const canvas = element("canvas");
    const draw = ({ ctx, bbox }) => {
      ctx.imageSmoothingEnabled = rows > bbox.height;
      ctx.drawImage(canvas, bbox.left, bbox.top, bbox.width, bbox.height);
    };
    const filter = (_, ticks) => ticks.map((tick) => (tick < 0.97 * rows && Number.isInteger(tick) ? tick : null));
    const scales = { x: { time: false }, y: { range: [0, rows], dir: -1 } };
    super(container, height, { scales, series: [{}, {}], hooks: { draw: [draw] } }, seconds, { label, filter });
    Object.assign(this, { canvas, rows, scale });
  }

  /** A column is an array, null if it was lost, or undefined before the first frame. */
  show(times, columns) {
    paint(this.canvas, columns.length, this.rows, (x, y) => {
      if (columns[x] === undefined) return 0;
      return columns[x]?.[y] == null ? null : this.scale(columns[x][y], y);
    });
    this.chart.setData([[times[0], times.at(-1)], [null, null]]);
  }
}

/** The last frame of a model of images. */
export class Picture {
  constructor(container, [height, width]) {
    Object.assign(this, { height, width, canvas: container.appendChild(element("canvas", "", "picture")) });
  }

  show(_, columns) {
    paint(this.canvas, this.width, this.height, (x, y) => columns.at(-1)?.[y * this.width + x] ?? null);
  }

  remove() {
    this.canvas.remove();
  }
}

/** One lane for each output, the first at the top. */
export class Lanes extends Plot {
  constructor(container, count, height = 170) {
    const scales = { x: { time: false } }, series = [{}];
    for (let lane = 0; lane < count; lane++) {
      const range = (_, least, most) => {
        const span = 1.15 * (most - least) || 1, bottom = (least + most - span) / 2;
        return [bottom - (count - 1 - lane) * span, bottom + (lane + 1) * span];
      };
      scales[`lane${lane}`] = { range };
      series.push({ scale: `lane${lane}`, stroke: COLOURS[lane], width: 1.5, points: { show: false } });
    }
    super(container, height, { scales, series, padding: [8, 14, 0, 50] }, seconds, { show: false });
    this.count = count;
  }

  show(times, rows) {
    const lanes = Array.from({ length: this.count }, (_, lane) => rows.map((row) => row?.[lane] ?? null));
    this.chart.setData([times, ...lanes]);
  }
}

export class Surprise extends Plot {
  constructor(container) {
    const line = { stroke: COLOURS[0], width: 1.2, points: { show: false } };
    const marks = { scale: "missed", paths: () => null, points: { show: true, size: 6, stroke: "#d7301f", fill: "#d7301f" } };
    const options = { scales: { x: { time: false }, missed: { range: [-0.05, 1] } }, series: [{}, line, marks] };
    super(container, 170, options, seconds, { size: 50 });
  }

  show(times, values, missed) {
    this.chart.setData([times, values.map((value) => value ?? null), missed.map((lost) => (lost ? 0 : null))]);
  }
}

/** One output against another, with a fading trail. The axes hold every point that they are given. */
export class Cursor extends Plot {
  constructor(container, trail) {
    const state = { points: [] };
    const draw = (chart) => {
      const { ctx } = chart, ratio = devicePixelRatio;
      const places = state.points.map(([x, y]) => [chart.valToPos(x, "x", true), chart.valToPos(y, "y", true)]);
      ctx.save();
      Object.assign(ctx, { strokeStyle: COLOURS[0], fillStyle: COLOURS[1], lineWidth: 2 * ratio });
      places.forEach((place, n) => {
        ctx.globalAlpha = (n + 1) / places.length;
        ctx.beginPath();
        ctx.moveTo(...places[Math.max(n - 1, 0)]);
        ctx.lineTo(...place);
        ctx.stroke();
      });
      ctx.beginPath();
      if (places.length) ctx.arc(...places.at(-1), 6 * ratio, 0, 2 * Math.PI);
      ctx.fill();
      ctx.restore();
    };
    const range = (_, least, most) => uPlot.rangeNum(least, most, 0.1, true);
    const scales = { x: { time: false, range }, y: { range } };
    super(container, 184, { scales, series: [{}, { paths: () => null, points: { show: false } }], hooks: { draw: [draw] } }, {}, { size: 50 });
    Object.assign(this, { state, trail });
  }

  show(points) {
    this.state.points = points.slice(-this.trail);
    const extent = (axis) => [Math.min, Math.max].map((pick) => pick(...points.map((point) => point[axis])));
    if (points.length) this.chart.setData([extent(0), extent(1)]);
  }
}

/** Counts and rates share a scale, on which each channel's usual range spans the colours. */
export function countScale({ family, mean_counts: means }) {
  const tops = means.map((mean) => (family === "poisson" ? 1.5 * mean + 2.5 * Math.sqrt(mean) + 0.3 : 1));
  return (value, channel) => value / tops[channel];
}
