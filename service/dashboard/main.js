// The dashboard's entry point. It shows what is selected, and keeps that up to date.
//
// The address holds the selection, as `#stream=ID`, `#model=NAME` or `#recordings`.

import { getJson } from "./api.js";
import { fetchStreams, showLists } from "./lists.js";
import { hideNotice, showModel, showNoStream, showNotice } from "./notice.js";
import { byId } from "./page.js";
import { pollForever } from "./polling.js";
import { pollRecordings } from "./recordings.js";
import { offerSamples } from "./samples.js";
import { isLive } from "./status.js";
import { StreamView } from "./stream.js";

const LIST_POLL_MS = 1000;
const STREAM_POLL_MS = 70;

/** The codes of the refusals that are about one stream, and not about the service. */
const STREAM_PROBLEMS = ["invalid_stream_id", "unknown_model_hash"];

let models = [];
/** The last reply of `fetchStreams`, or null before the first. */
let listing = null;
/** The stream that is shown until the user selects something. */
let defaultStream;
/** The view of the selected stream, if one is selected. */
let view = null;
/** The name and the hash of the model that is shown without a stream, if one is. */
let shownModel = "";

/** Return the selection: `{ stream }`, `{ model }` or `{ recordings }`. */
function selection() {
  const given = new URLSearchParams(location.hash.slice(1));
  const kind = ["stream", "model", "recordings"].find((name) => given.has(name));
  return kind ? { [kind]: given.get(kind) } : { stream: defaultStream };
}

/**
 * Choose the most recently active stream as the default.
 *
 * The controls must not change streams under the operator's hand. So the choice stands until that
 * stream has ended and another is live.
 */
function chooseDefaultStream() {
  const [newest] = listing.streams;
  if (newest === undefined) {
    return;
  }
  const isShown = view !== null && view.stream === defaultStream;
  if (!isShown || (view.hasEnded && isLive(newest))) {
    defaultStream = newest.stream;
  }
}

/** Show the lists and what is selected. This asks nothing of the service, which may be away. */
function showSelection() {
  const selected = selection();
  if (view?.stream !== selected.stream) {
    selectStream(selected.stream);
  }
  const showsRecordings = selected.recordings !== undefined;
  byId("recordings").hidden = !showsRecordings;
  if (listing === null) {
    return;
  }
  showLists(listing, models, selected);
  if (view !== null) {
    return;
  }

  const model = models.find((each) => each.name === selected.model);
  offerSamplesOf(model);
  if (showsRecordings) {
    hideNotice();
  } else if (selected.model !== undefined) {
    showModel(selected.model, model, listing);
  } else {
    showNoStream(listing, models);
  }
}

/** Replace the view with one of this stream, or with none. */
function selectStream(stream) {
  view?.remove();
  view = null;
  shownModel = "";
  offerSamples(undefined);
  hideNotice();
  if (stream !== undefined) {
    view = new StreamView(stream);
    showNotice(stream, "Waiting for the service to describe this stream.");
  }
}

/** Offer samples of a model, or of none. A sample that is drawn stays while its model does. */
function offerSamplesOf(model) {
  const key = model ? `${model.name} ${model.model_hash}` : "";
  if (key !== shownModel) {
    shownModel = key;
    offerSamples(model, { model: model?.name });
  }
}

/** Fetch the models, the streams and any recordings that are shown. */
async function pollLists() {
  const [served, listed] = await Promise.all([getJson("models"), fetchStreams()]);
  models = served.models;
  listing = listed;
  chooseDefaultStream();
  showSelection();
  if (selection().recordings !== undefined) {
    await pollRecordings();
  }
}

/** Fetch the selected stream's status and its new frames, and show them. */
async function pollStream() {
  const polled = view;
  if (polled === null || listing === null) {
    return;
  }
  const reply = await getJson("dashboard/frames", polled.query()).catch((error) => error);
  if (polled !== view) {
    return;
  }
  if (reply instanceof Error) {
    view.freeze("Not updating");
    if (!STREAM_PROBLEMS.includes(reply.code)) {
      throw reply;
    }
    showNotice(view.stream, reply.message);
  } else if (reply.absent) {
    view.end();
    const shown = view.status ? "Below is how it last was." : "Other streams are in the list.";
    showNotice(view.stream, `${reply.absent} ${shown}`);
  } else {
    hideNotice();
    view.update(reply, models);
  }
}

addEventListener("hashchange", showSelection);
showSelection();
pollForever(pollLists, LIST_POLL_MS);
pollForever(pollStream, STREAM_POLL_MS);
