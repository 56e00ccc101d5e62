// Which plots a stream has, and what each of them draws.

import { hiddenScale } from "./colours.js";
import { FrameHistory } from "./history.js";
import { byId, element, emptied, fill } from "./page.js";
import { Cursor, HeatMap, Picture, Surprise, Traces, channelHeatMap } from "./plots.js";

const CURSOR_TRAIL_S = 1.5;
/** With more outputs than this, their traces take the height of three other plots. */
const MANY_OUTPUTS = 6;

/** The plots of one stream on one model. */
export class Panels {
  constructor(model) {
    this.model = model;
    this.history = new FrameHistory(model);
    /** The plots by panel. They wait for the first frame, which shows what the model reports. */
    this.plots = null;
  }

  /** Add the frames that a poll brought, and draw them. */
  add(frames) {
    if (frames.length === 0) {
      return;
    }
    this.history.add(frames);
    if (this.plots === null) {
      byId("plots").hidden = false;
      showRatesTitle(this.model, frames[0]);
      setUpCursorCard(this.model, () => this.draw());
      this.plots = createPlots(this.model, frames[0], this.history.seconds);
    }
    this.draw();
  }

  /** Draw the history in every plot. */
  draw() {
    const { plots, history } = this;
    const { times, values } = history.timeline();
    const counts = values((frame) => frame.counts);
    const rates = values((frame) => frame.filtered ?? frame.prediction);
    const hidden = values((frame) => frame.hidden);
    const decoded = values((frame) => frame.decoded);
    const sds = values((frame) => frame.decoded_sd);
    const labels = values((frame) => frame.behavior);
    const surprise = values((frame) => frame.surprise);
    const missed = values((frame) => frame.counts.every((count) => count === null));

    plots.counts.show(times, counts);
    plots.rates.show(times, rates, counts);
    plots.hidden?.show(times, hidden);
    plots.decoded?.show(times, decoded, labels, sds);
    plots.decoded?.name(laneTitles(this.model, history.newest()));
    plots.surprise.show(times, surprise, missed);
    plots.cursor?.show(cursorPoints(decoded));
  }

  /** Remove the plots, and hide their panels. */
  remove() {
    for (const plot of Object.values(this.plots ?? {})) {
      plot.remove();
    }
    byId("plots").hidden = true;
  }
}

/** Return what a model's frames hold, as the title of their plot. */
function frameTitle(model) {
  const features = model.feature_ids.length;
  const counts = model.channel_ids.length - features;
  if (features === 0) {
    return "Counts";
  }
  return counts === 0 ? "Features" : `Counts, and features from channel ${counts} on`;
}

/** Say whether the rates are filtered or, for a model that has no filtered rates, predicted. */
function showRatesTitle(model, frame) {
  byId("counts-title").textContent = frameTitle(model);
  const title = byId("rates-title");
  const hasFeatures = model.feature_ids.length > 0;
  const values = hasFeatures ? "values" : "rates";
  const sent = hasFeatures ? "what was sent" : "the counts";
  if (frame.filtered) {
    title.replaceChildren(`Filtered ${values} `, element("small", `on the scale of ${sent}`));
  } else {
    const reason = `a ${model.kind} model has no filtered ${values}`;
    title.replaceChildren(`Predicted ${values} `, element("small", reason));
  }
}

/** Return whether a model decodes the two outputs that a cursor needs. */
function hasCursor(model) {
  return model.output_names.length >= 2;
}

/** Offer the outputs as the cursor's axes. Without a cursor, the traces take its room. */
function setUpCursorCard(model, onChange) {
  byId("cursor-card").hidden = !hasCursor(model);
  byId("decoded-card").classList.toggle("wide", !hasCursor(model));
  byId("decoded-card").classList.toggle("tall", model.output_names.length > MANY_OUTPUTS);
  ["cursor-x", "cursor-y"].forEach((id, axis) => {
    const menu = byId(id);
    if (fill(menu, model.output_names, (name) => new Option(name))) {
      menu.selectedIndex = axis;
    }
    menu.onchange = onChange;
  });
}

/** Return the selected pair of outputs from each frame. */
function cursorPoints(decoded) {
  const xOutput = byId("cursor-x").selectedIndex;
  const yOutput = byId("cursor-y").selectedIndex;
  return decoded.filter(Boolean).map((outputs) => ({ x: outputs[xOutput], y: outputs[yOutput] }));
}

/** Create the plots that suit a model and one of its frames, and return them by panel. */
function createPlots(model, frame, seconds) {
  const timeRange = [-seconds, 0];
  const plots = {
    counts: createChannelPlot(emptied("counts"), model, timeRange),
    rates: createChannelPlot(emptied("rates"), model, timeRange),
    surprise: new Surprise(emptied("surprise"), timeRange),
  };

  const count = model.output_names.length;
  if (count > 0) {
    plots.decoded = new Traces(emptied("decoded"), { count, timeRange });
  } else {
    const reason = "This model was trained without behaviour. Give --behavior to refh-fit.";
    explainEmptyPanel("decoded", reason);
  }

  if (hasCursor(model)) {
    plots.cursor = new Cursor(emptied("cursor"), Math.ceil(CURSOR_TRAIL_S / model.bin_s));
  }

  if (frame.hidden) {
    const rows = frame.hidden.length;
    const scale = hiddenScale(model);
    plots.hidden = new HeatMap(emptied("hidden"), { rows, label: "unit", scale, timeRange });
  } else {
    explainEmptyPanel("hidden", `A ${model.kind} model has none.`);
  }
  return plots;
}

/** Create a plot of a value for each channel: a picture for a model of images, or a heat map. */
function createChannelPlot(container, model, timeRange) {
  if (model.image_shape) {
    return new Picture(container, model.image_shape);
  }
  return channelHeatMap(container, model, timeRange);
}

/** Put the reason why a panel has no plot in the plot's place. */
function explainEmptyPanel(id, reason) {
  emptied(id).append(element("p", reason, "quiet absent"));
}

/** Return each output's name, with its decoded value in `frame` and any label. */
function laneTitles(model, frame) {
  return model.output_names.map((name, index) => {
    const title = `${name}: ${valueText(model, name, frame.decoded[index])}`;
    const label = frame.behavior?.[index] ?? null;
    return label === null ? title : `${title} (label ${valueText(model, name, label)})`;
  });
}

/** Return an output's value in three digits, or for a category the name of its class. */
function valueText(model, name, value) {
  if (!Object.hasOwn(model.classes, name)) {
    return Number(value.toPrecision(3));
  }
  const classes = Object.entries(model.classes[name]);
  const found = classes.find(([_name, number]) => number === Math.fround(value));
  return found?.[0] ?? value;
}
