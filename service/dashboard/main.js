// The lists, what is chosen, and the two loops that ask the service. The address holds the choice.

import { byId, chip, element, get, pause } from "./page.js";
import { offerSamples } from "./samples.js";
import { StreamView } from "./stream.js";

const LIST_MS = 1000, LISTED = 50;

let models = [], streams = [], shown = {}, followed;

/** Until the user chooses, the page follows a stream for as long as it lasts, and then another. */
const chosen = () => (location.hash ? Object.fromEntries(new URLSearchParams(location.hash.slice(1))) : { stream: followed });

function connection(error) {
  chip("connection", error ? "Disconnected" : "Connected", error ? "bad" : "good");
  document.body.classList.toggle("offline", Boolean(error));
  if (error) chip("activity", "Not updating");
  byId("banner").hidden = !error;
  byId("banner").textContent = error ? `${error.message} This page keeps trying, and shows what it last saw.` : "";
}

/** Rows are kept while their names are, so that a click or the focus is not lost to a refresh. */
function fill(id, key, rows) {
  const list = byId(id), names = JSON.stringify(rows.map(([name]) => name));
  if (list.dataset.names !== names) {
    list.dataset.names = names;
    list.replaceChildren(...rows.map(([name]) => {
      const item = element("li"), link = item.appendChild(element("a", name));
      link.href = `#${new URLSearchParams({ [key]: name })}`;
      link.append(element("small"));
      return item;
    }));
  }
  rows.forEach(([name, detail], n) => {
    const link = list.children[n].firstChild;
    link.lastChild.textContent = detail;
    link.setAttribute("aria-current", chosen()[key] === name);
  });
}

function summary({ kind, channel_ids: ids, bin_s: bin, scores }) {
  const score = scores?.mean_r2 == null ? "" : `, R²\u00a0${scores.mean_r2.toFixed(2)}`;
  return `${kind}, ${ids.length} channels, ${Number((1000 * bin).toPrecision(4))} ms${score}`;
}

function showLists() {
  fill("streams", "stream", streams.map((s) => [s.stream, `${s.model}, ${s.next_seq.toLocaleString()} frames`]));
  fill("models", "model", models.map((model) => [model.name, summary(model)]));
}

function explain(title, text = "", model = null) {
  const name = model && models.length > 1 ? ` --model='${model.name.replaceAll("'", "'\\''")}'` : "";
  byId("empty").hidden = !title;
  byId("empty-title").textContent = title;
  byId("empty-text").textContent = text;
  byId("empty-command").hidden = !model;
  const command = `refh-replay YOUR_RECORDING --realtime --url ${new URL(".", location.origin + location.pathname)}${name}`;
  if (byId("empty-command").textContent !== command) byId("empty-command").textContent = command;
}

/** Changes the panels only if `key` differs from what they show. */
function present(key, model, source, view) {
  if (shown.key === key) return;
  shown.view?.remove();
  shown = { key, model, view: view?.() };
  offerSamples(model, source);
}

function showModel(name) {
  const model = models.find((each) => each.name === name) ?? models[0];
  present(`model ${model?.name} ${model?.model_hash}`, model, { model: model?.name });
  const how = "Send frames from your rig, or play a recording:";
  if (!model) explain("No model is served", "Put a checkpoint where the service looks. It is taken up within a second.");
  else if (name) explain(model.name, `${summary(model)}. It decodes ${model.output_names.join(", ") || "nothing"}. ${how}`, model);
  else explain("No streams yet", `A stream appears here with its first frame. ${how}`, model);
}

async function refreshLists() {
  const from = byId("from").value, after = [...from].slice(0, -1).join("");
  const [served, page] = await Promise.all([get("models"), get("streams", { after, limit: from ? 1000 : LISTED })]);
  const matching = page.streams.filter((each) => each.stream >= from);
  models = served.models;
  streams = matching.slice(0, LISTED);
  const more = page.next !== null || matching.length > LISTED;
  byId("from").hidden = !(more || from);
  byId("streams-note").textContent = more ? "There are more after these." : streams.length ? "" : "None";
  if (!streams.some((each) => each.stream === followed)) followed = streams[0]?.stream;
  showLists();
  if (chosen().stream === undefined) showModel(chosen().model);
}

async function watch(stream) {
  const own = shown.key?.startsWith(`stream ${stream}\n`) ? shown : {};
  const reply = await get("dashboard/frames", { stream, after: own.version ?? "", known: own.model?.model_hash ?? "" });
  if (chosen().stream !== stream) return;
  if (reply.absent) {
    present("absent");
    explain(stream, `${reply.absent} It will show here if it comes back. Other streams are in the list.`);
    return pause(LIST_MS / 2);
  }
  const model = reply.model ?? own.model;
  explain("");
  present(`stream ${stream}\n${model.model_hash}`, model, { stream }, () => new StreamView(stream, model));
  shown.version = reply.version;
  shown.view.update(reply);
}

/** Each request waits for the last, so a slow or hidden tab asks for less, or for nothing. */
async function repeat(work) {
  for (;;) {
    await new Promise(requestAnimationFrame);
    await work().catch((error) => (connection(error), pause(LIST_MS)));
  }
}

addEventListener("hashchange", () => {
  showLists();
  if (chosen().stream === undefined) showModel(chosen().model);
});
repeat(() => refreshLists().then(() => (connection(null), pause(LIST_MS))));
repeat(() => (chosen().stream === undefined ? pause(100) : watch(chosen().stream)));
