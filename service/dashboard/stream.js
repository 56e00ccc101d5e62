// The panels of one stream.

import { byId, chip, element } from "./page.js";
import { COLOURS, Cursor, Heat, Lanes, Picture, Surprise, countScale } from "./plots.js";

const WINDOW_S = 10, TRAIL_S = 1.5, IDLE_S = 2;

export class StreamView {
  constructor(name, model) {
    const length = Math.min(Math.max(Math.round(WINDOW_S / model.bin_s), 30), 600) + 1;
    this.model = model;
    this.times = Array.from({ length }, (_, n) => (n + 1 - length) * model.bin_s);
    this.history = Array(length).fill(undefined);
    byId("stream").hidden = false;
    byId("stream-name").textContent = name;
    byId("model-name").textContent = `${model.name} (${model.kind})`;
    byId("channels").replaceChildren(...model.channel_ids.map((id) => Object.assign(element("span"), { title: id })));
  }

  /** The first frame shows what this kind of model gives. */
  build(frame) {
    const { model } = this, names = model.output_names, scale = countScale(model);
    const panel = (id) => (byId(id).replaceChildren(), byId(id));
    const absent = (id, text) => void panel(id).append(element("p", text, "quiet absent"));
    const frames = (id) =>
      model.image_shape ? new Picture(panel(id), model.image_shape) : new Heat(panel(id), model.channel_ids.length, "channel", scale);
    byId("rates-title").replaceChildren(
      frame.filtered ? "Filtered rates " : "Predicted rates ",
      element("small", frame.filtered ? "on the scale of the counts" : `a ${model.kind} model has no filtered rates`),
    );
    const unit = ["refh", "trbm", "rtrbm"].includes(model.kind) ? (value) => value : (value) => 0.5 + Math.tanh(value) / 2;
    byId("cursor-card").hidden = names.length < 2;
    byId("decoded").parentElement.classList.toggle("wide", names.length < 2);
    ["cursor-x", "cursor-y"].forEach((id, axis) => {
      byId(id).replaceChildren(...names.map((name) => new Option(name)));
      byId(id).selectedIndex = axis;
      byId(id).onchange = () => this.draw();
    });
    this.plots = {
      counts: frames("counts"),
      rates: frames("rates"),
      decoded: names.length
        ? new Lanes(panel("decoded"), Math.min(names.length, COLOURS.length))
        : absent("decoded", "This model was trained without behaviour. Give --behavior to refh-fit."),
      cursor: names.length > 1 ? new Cursor(panel("cursor"), Math.ceil(TRAIL_S / model.bin_s)) : undefined,
      hidden: frame.hidden ? new Heat(panel("hidden"), frame.hidden.length, "unit", unit) : absent("hidden", `A ${model.kind} model has none.`),
      surprise: new Surprise(panel("surprise")),
    };
  }

  update({ frames, next_seq: next, lost, idle_s: idle, health }) {
    byId("frames").textContent = next.toLocaleString();
    byId("missed").textContent = lost.toLocaleString();
    if (!next) chip("activity", "Waiting for a frame");
    else if (idle < IDLE_S) chip("activity", "Live", "good");
    else chip("activity", `Idle for ${idle < 120 ? `${Math.round(idle)} s` : `${Math.round(idle / 60)} min`}`);
    this.showHealth(health);
    frames.forEach((frame) => this.add(frame));
    if (frames.length) this.draw();
  }

  /** Frames that were applied between two looks are drawn like the one after them. */
  add(frame) {
    const { history } = this, last = history.at(-1), follows = last?.incarnation === frame.incarnation;
    const skipped = follows ? Math.max(frame.seq - last.seq - 1, 0) : 0;
    const whole = frame.counts.every((count) => count === null);
    const missed = follows ? Math.min(frame.lost - last.lost - whole, skipped) : 0;
    for (let n = Math.min(skipped, history.length); n > 0; n--) {
      history.push(n > skipped - missed ? { missed: true } : frame);
    }
    history.push({ ...frame, missed: whole });
    history.splice(0, history.length - this.times.length);
  }

  draw() {
    const { history, times, model } = this, last = history.at(-1);
    if (!this.plots) this.build(last);
    const column = (name) => history.map((frame) => frame && (frame[name] ?? null));
    const { counts, rates, decoded, cursor, hidden, surprise } = this.plots;
    counts.show(times, column("counts"));
    rates.show(times, column(last.filtered ? "filtered" : "prediction"));
    hidden?.show(times, column("hidden"));
    decoded?.show(times, column("decoded"));
    surprise.show(times, column("surprise"), column("missed"));
    const [x, y] = ["cursor-x", "cursor-y"].map((id) => byId(id).selectedIndex);
    cursor?.show(column("decoded").filter(Boolean).map((row) => [row[x], row[y]]));
    byId("legend").replaceChildren(...model.output_names.slice(0, COLOURS.length).map((name, n) => {
      const item = element("li", `━ ${name}: ${last.labels[name] ?? Number(last.decoded[n].toPrecision(3))}`);
      item.style.color = COLOURS[n];
      return item;
    }));
  }

  showHealth({ drift, silent, noisy }) {
    this.model.channel_ids.forEach((id, n) => {
      const state = silent.includes(id) ? "silent" : noisy.includes(id) ? "noisy" : "", cell = byId("channels").children[n];
      if (cell.className !== state) cell.className = state;
    });
    const list = (title, ids) => (ids.length ? `${title}: ${ids.slice(0, 20).join(", ")}${ids.length > 20 ? ", …" : ""}. ` : "");
    const faults = [drift && "drift", silent.length && `${silent.length} silent`, noisy.length && `${noisy.length} noisy`].filter(Boolean);
    chip("health", faults.join(", ") || "As in training", faults.length ? "bad" : "good");
    byId("advice").textContent =
      list("Silent (black)", silent) + list("Noisy (red)", noisy) +
      (silent.length + noisy.length ? "Send such channels as null. " : "") +
      (drift ? "The rates have moved since training; refh-calibrate adapts the model." : "");
  }

  remove() {
    Object.values(this.plots ?? {}).forEach((plot) => plot?.remove());
    byId("legend").replaceChildren();
    byId("stream").hidden = true;
  }
}
