// The plots. Each one draws into a container, is updated with `show`, and ends with `remove`.
//
// Sizes are in CSS pixels. The options are those of uPlot, which index.html loads as a global.
// Colours are given as functions, so that each drawing follows the theme.

import { DARK_THEME, countScale, paint, themeColour, traceColour, withFeatureScales } from "./colours.js";
import { element, setText } from "./page.js";

const PLOT_HEIGHT = 160;
const CURSOR_HEIGHT = 176;
const X_AXIS_HEIGHT = 22;
const X_AXIS_GAP = 7;
const Y_AXIS_WIDTH = 36;
const WIDE_Y_AXIS_WIDTH = 50;
const TOP_PADDING = 8;
const RIGHT_PADDING = 14;

const AXIS_STYLE = {
  stroke: () => themeColour("quiet"),
  font: "11px system-ui",
  labelFont: "11px system-ui",
  labelSize: 14,
  gap: 2,
  grid: { stroke: () => themeColour("grid"), width: 1 },
  ticks: { show: false },
};
const SECONDS_AXIS = {
  space: 70,
  values: (_chart, ticks) => ticks.map((tick) => `${tick} s`),
};

/** A heat map labels no row beyond this fraction of its height, where the time axis begins. */
const LABELLED_FRACTION = 0.97;
const LEAST_TRACES_HEIGHT = 180;
const LEAST_LANE_HEIGHT = 52;
/** A lane has this much room above its trace, for its name, and this much below. */
const LANE_TITLE_HEIGHT = 17;
const LANE_FOOT_HEIGHT = 3;
const LABEL_DASHES = [4, 3];
/** A band reaches this many standard deviations to each side, and so holds 90% of true values. */
const BAND_SDS = 1.645;
/** The band's opacity, as the last two digits of a hexadecimal colour. */
const BAND_ALPHA = "33";
/** The cursor's axes extend beyond its points by this fraction of their range. */
const CURSOR_MARGIN = 0.1;
const CURSOR_RADIUS = 6;
const TRAIL_WIDTH = 2;

/** A uPlot chart in the dashboard's style, which follows the width of its container. */
class Chart {
  /** Create the chart. `xAxis` and `yAxis` add to the axes' style, and `options` go to uPlot. */
  constructor(container, { height = PLOT_HEIGHT, xAxis = SECONDS_AXIS, yAxis, ...options }) {
    const defaults = {
      width: container.clientWidth,
      height,
      padding: [TOP_PADDING, RIGHT_PADDING, 0, 0],
      axes: [
        { ...AXIS_STYLE, size: X_AXIS_HEIGHT, gap: X_AXIS_GAP, ...xAxis },
        { ...AXIS_STYLE, size: Y_AXIS_WIDTH, ...yAxis },
      ],
      legend: { show: false },
      cursor: { show: false },
    };
    this.chart = new uPlot({ ...defaults, ...options }, null, container);
    this.resizeObserver = new ResizeObserver(() => {
      if (container.clientWidth > 0) {
        this.chart.setSize({ width: container.clientWidth, height });
      }
    });
    this.resizeObserver.observe(container);
    this.redraw = () => this.chart.redraw();
    DARK_THEME.addEventListener("change", this.redraw);
  }

  /** Take the chart off the page. */
  remove() {
    DARK_THEME.removeEventListener("change", this.redraw);
    this.resizeObserver.disconnect();
    this.chart.destroy();
  }
}

/** Return the scale of a time axis. Without a range, it spans the data. */
function timeScale(timeRange) {
  return timeRange ? { time: false, range: timeRange } : { time: false };
}

/** A heat map with a column for each frame. uPlot draws the axes, and a canvas holds the cells. */
export class HeatMap extends Chart {
  /**
   * Create a map of so many `rows`. `scale(value, row)` gives the level of a cell's shade, except
   * in the last rows, which are `features` in any units.
   */
  constructor(container, { rows, label, scale, timeRange, features = 0 }) {
    const cells = { canvas: element("canvas"), rows, scale, times: [], columns: [] };

    function isLabelled(tick) {
      return Number.isInteger(tick) && tick < LABELLED_FRACTION * rows;
    }

    super(container, {
      class: "heat",
      scales: { x: timeScale(timeRange), y: { range: [0, rows], dir: -1 } },
      series: [{}, {}],
      hooks: { draw: [(chart) => drawCells(chart, cells)] },
      xAxis: { ...SECONDS_AXIS, grid: { show: false } },
      yAxis: {
        label,
        grid: { show: false },
        filter: (_chart, ticks) => ticks.map((tick) => (isLabelled(tick) ? tick : null)),
      },
    });
    this.cells = cells;
    this.scale = scale;
    this.firstFeature = rows - features;
  }

  /**
   * Draw each column from the time before its own up to its own. An undefined one is a pause.
   * A feature's shades span its values in `reference`.
   */
  show(times, columns, reference = columns) {
    this.cells.scale = withFeatureScales(this.scale, this.firstFeature, reference);
    this.cells.times = times;
    this.cells.columns = columns;
    // uPlot needs only the ends of the time axis.
    const ends = [times[0], times.at(-1)];
    this.chart.setData([ends, [null, null]]);
  }
}

/** Shade a heat map's cells, and copy each column to its place on the time axis. */
function drawCells(chart, { canvas, rows, scale, times, columns }) {
  if (columns.length === 0) {
    return;
  }
  paint(canvas, columns.length, rows, (column, row) => {
    const value = columns[column]?.[row] ?? null;
    return value === null ? null : scale(value, row);
  });

  const { ctx, bbox } = chart;
  const inCanvasPixels = true;
  const edges = times.map((time) =>
    Math.round(Math.max(chart.valToPos(time, "x", inCanvasPixels), bbox.left)),
  );
  // Without smoothing, rows would vanish from a map that has more of them than pixels.
  ctx.imageSmoothingEnabled = rows > bbox.height;
  for (let column = 1; column < columns.length; column++) {
    const left = edges[column - 1];
    const width = edges[column] - left;
    if (columns[column] !== undefined && width > 0) {
      ctx.drawImage(canvas, column, 0, 1, rows, left, bbox.top, width, bbox.height);
    }
  }
}

/** One frame as an image. It takes a heat map's place for a model of images. */
export class Picture {
  constructor(container, [height, width]) {
    this.height = height;
    this.width = width;
    this.canvas = element("canvas", "", "picture");
    container.append(this.canvas);
  }

  /** Draw the last of the frames. */
  show(_times, frames) {
    const pixels = frames.at(-1);
    paint(this.canvas, this.width, this.height, (x, y) => pixels?.[y * this.width + x] ?? null);
  }

  /** Take the picture off the page. */
  remove() {
    this.canvas.remove();
  }
}

/** Each output's trace, band and labels, in a lane with its own scale. The first is at the top. */
export class Traces extends Chart {
  constructor(container, { count, timeRange }) {
    const margins = TOP_PADDING + X_AXIS_HEIGHT;
    const height = Math.max(LEAST_TRACES_HEIGHT, count * LEAST_LANE_HEIGHT + margins);
    const lanes = { count, height: (height - margins) / count };
    const scales = { x: timeScale(timeRange) };
    const series = [{}];
    const bands = [];
    for (let lane = 0; lane < count; lane++) {
      const scale = `lane${lane}`;
      scales[scale] = { range: (_chart, least, most) => laneRange(lane, lanes, least, most) };
      const edge = { scale, stroke: "transparent", points: { show: false } };
      const upperAndLower = [series.length, series.length + 1];
      bands.push({ series: upperAndLower, fill: () => traceColour(lane) + BAND_ALPHA });
      series.push({ ...edge }, { ...edge });
      series.push({ ...line(() => themeColour("ink"), 1), scale, dash: LABEL_DASHES });
      series.push({ ...line(() => traceColour(lane), 1.6), scale });
    }
    super(container, {
      height,
      scales,
      series,
      bands,
      padding: [TOP_PADDING, RIGHT_PADDING, 0, WIDE_Y_AXIS_WIDTH],
      yAxis: { show: false },
    });
    this.titles = Array.from({ length: count }, () => element("li"));
    const list = element("ul", "", "lanes");
    list.append(...this.titles);
    this.chart.over.append(list);
  }

  /** Draw a row of outputs, labels and standard deviations for each time. A null leaves a gap. */
  show(times, rows, labels = rows.map(() => null), sds = []) {
    const traces = [];
    for (let lane = 0; lane < this.titles.length; lane++) {
      for (const reach of [BAND_SDS, -BAND_SDS]) {
        traces.push(rows.map((row, index) => bandEdge(row?.[lane], sds[index]?.[lane], reach)));
      }
      traces.push(labels.map((row) => row?.[lane] ?? null));
      traces.push(rows.map((row) => row?.[lane] ?? null));
    }
    this.chart.setData([times, ...traces]);
  }

  /** Write a text above each lane. */
  name(texts) {
    this.titles.forEach((title, lane) => setText(title, texts[lane]));
  }
}

/** Return the value that lies `reach` standard deviations away, or null if there is no such. */
function bandEdge(value, sd, reach) {
  return Number.isFinite(sd) ? value + reach * sd : null;
}

/** Return a series that is a line. A value with a gap on both sides is drawn as a dot. */
function line(stroke, width) {
  return { stroke, width, points: { show: false, size: 3, fill: stroke, filter: loneValues } };
}

/** Return the indices of a series' values that have no neighbour, or null if there are none. */
function loneValues(chart, seriesIndex) {
  const values = chart.data[seriesIndex];
  const isGap = (index) => (values[index] ?? null) === null;
  const indices = values.map((_value, index) => index);
  const lone = indices.filter((index) => !isGap(index) && isGap(index - 1) && isGap(index + 1));
  return lone.length > 0 ? lone : null;
}

/** Return the range of the y axis that puts values from `least` to `most` in one of the lanes. */
function laneRange(lane, lanes, least, most) {
  const spread = most - least || 1;
  const perPixel = spread / (lanes.height - LANE_TITLE_HEIGHT - LANE_FOOT_HEIGHT);
  const laneBottom = (least + most - spread) / 2 - LANE_FOOT_HEIGHT * perPixel;
  const laneSpan = lanes.height * perPixel;
  const lanesBelow = lanes.count - 1 - lane;
  return [laneBottom - lanesBelow * laneSpan, laneBottom + (lane + 1) * laneSpan];
}

/** The surprise of each frame as a line, with a red dot along the bottom for each missed frame. */
export class Surprise extends Chart {
  constructor(container, timeRange) {
    const red = () => themeColour("noisy");
    const dots = {
      scale: "missed",
      paths: () => null,
      points: { show: true, size: 6, stroke: red, fill: red },
    };
    super(container, {
      scales: { x: timeScale(timeRange), missed: { range: [-0.05, 1] } },
      series: [{}, line(() => traceColour(0), 1.2), dots],
      yAxis: { size: WIDE_Y_AXIS_WIDTH },
    });
  }

  /** Draw the surprise at each time, and a dot wherever `missed` is true. */
  show(times, surprises, missed) {
    const values = surprises.map((surprise) => surprise ?? null);
    const dots = missed.map((isMissed) => (isMissed ? 0 : null));
    this.chart.setData([times, values, dots]);
  }
}

/** One output against another, as a dot with a fading trail of `trailLength` points. */
export class Cursor extends Chart {
  constructor(container, trailLength) {
    const trail = { points: [] };
    const range = (_chart, least, most) => uPlot.rangeNum(least, most, CURSOR_MARGIN, true);
    super(container, {
      height: CURSOR_HEIGHT,
      scales: { x: { time: false, range }, y: { range } },
      series: [{}, { paths: () => null, points: { show: false } }],
      hooks: { draw: [(chart) => drawTrail(chart, trail.points)] },
      xAxis: {},
      yAxis: { size: WIDE_Y_AXIS_WIDTH },
    });
    this.trail = trail;
    this.trailLength = trailLength;
  }

  /** Draw the last of the `{ x, y }` points, on axes that hold all of them. */
  show(points) {
    this.trail.points = points.slice(-this.trailLength);
    if (points.length > 0) {
      const xs = points.map((point) => point.x);
      const ys = points.map((point) => point.y);
      this.chart.setData([extent(xs), extent(ys)]);
    }
  }
}

/** Return the least and the greatest of the values. */
function extent(values) {
  return [Math.min(...values), Math.max(...values)];
}

/** Draw a line through the points that fades towards the first, and a dot on the last. */
function drawTrail(chart, points) {
  if (points.length === 0) {
    return;
  }
  const inCanvasPixels = true;
  const pixels = points.map((point) => ({
    x: chart.valToPos(point.x, "x", inCanvasPixels),
    y: chart.valToPos(point.y, "y", inCanvasPixels),
  }));

  const { ctx } = chart;
  ctx.save();
  ctx.strokeStyle = traceColour(0);
  ctx.lineWidth = TRAIL_WIDTH * devicePixelRatio;
  pixels.forEach((pixel, index) => {
    const previous = pixels[Math.max(index - 1, 0)];
    ctx.globalAlpha = (index + 1) / pixels.length;
    ctx.beginPath();
    ctx.moveTo(previous.x, previous.y);
    ctx.lineTo(pixel.x, pixel.y);
    ctx.stroke();
  });

  const last = pixels.at(-1);
  ctx.fillStyle = traceColour(1);
  ctx.beginPath();
  ctx.arc(last.x, last.y, CURSOR_RADIUS * devicePixelRatio, 0, 2 * Math.PI);
  ctx.fill();
  ctx.restore();
}

/** Create a heat map of a model's channels, on the scale of its counts. */
export function channelHeatMap(container, model, timeRange) {
  const rows = model.channel_ids.length;
  const features = model.feature_ids.length;
  const scale = countScale(model);
  return new HeatMap(container, { rows, label: "channel", scale, timeRange, features });
}
