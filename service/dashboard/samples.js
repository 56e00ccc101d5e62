// The button that draws from /generate.

import { byId, element, get } from "./page.js";
import { COLOURS, Heat, Lanes, Picture, countScale } from "./plots.js";

const STEPS = 200, PICTURES = 24;

let plots = [], offered = null;

function clear() {
  plots.forEach((plot) => plot.remove());
  plots = [];
  byId("drawn").replaceChildren();
}

/** `source` is the query that names a stream or a model. Without a model the panel is hidden. */
export function offerSamples(model, source) {
  clear();
  offered = source;
  byId("samples").hidden = !model;
  if (!model) return;
  const [direction] = model.directions, button = byId("draw");
  button.disabled = !direction;
  button.textContent = direction === "reverse" ? "Draw a reverse-time sample" : "Draw a sample";
  byId("samples-note").textContent = !direction
    ? `a ${model.kind} model cannot generate`
    : `a ${direction === "reverse" ? "past" : "future"} that the model imagines, from ${source.stream ? "this stream's state" : "a state met in training"}`;
  button.onclick = async () => {
    button.disabled = true;
    const steps = model.image_shape ? PICTURES : STEPS;
    const reply = await get("generate", { ...source, steps }, 120).catch((error) => error);
    if (offered !== source) return;
    button.disabled = false;
    clear();
    if (reply instanceof Error) byId("drawn").append(element("p", reply.message, "bad"));
    else show(model, reply);
  };
}

function show(model, { direction, seed, frames: [frames], decoded: [named] }) {
  const reverse = direction === "reverse", box = (name) => byId("drawn").appendChild(element("div", "", name));
  const inTime = (rows) => (reverse ? rows.toReversed() : rows);
  const times = inTime(frames.map((_, step) => (reverse ? -step : step + 1) * model.bin_s));
  const add = (plot, rows) => plots.push((plot.show(times, rows), plot));
  const names = model.image_shape ? [] : model.output_names.slice(0, COLOURS.length);
  if (model.image_shape) {
    const film = box("film");
    inTime(frames).forEach((frame) => add(new Picture(film, model.image_shape), [frame]));
  } else {
    add(new Heat(box(), frames[0].length, "channel", countScale(model)), inTime(frames));
  }
  if (names.length) add(new Lanes(box(), names.length, 130), inTime(named.map((row) => names.map((name) => row[name]))));
  const lanes = names.length ? ` The traces are ${names.join(", ")}.` : "";
  byId("drawn").append(element("p", `Seed ${seed}. Time runs forwards here${reverse ? "; the last frame was drawn first" : ""}.${lanes}`, "quiet"));
}
