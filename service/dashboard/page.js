// Names come from users, so text reaches the page only through textContent.

export const byId = (id) => document.getElementById(id);

export function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

export function chip(id, text, mood = "") {
  Object.assign(byId(id), { textContent: text, className: `chip ${mood}` });
}

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Relative, so that the page works under a proxy's prefix. Throws an Error for people. */
export async function get(path, query = {}, seconds = 8) {
  const url = new URL(path, location.origin + location.pathname);
  url.search = new URLSearchParams(query);
  const response = await fetch(url, { cache: "no-store", signal: AbortSignal.timeout(1000 * seconds) })
    .catch(() => null);
  const body = await response?.json().catch(() => null);
  if (response?.ok && body) return body;
  if (response?.status === 401) throw new Error("The API key was refused. Reload, and give it as the password.");
  throw new Error(body?.detail ?? "The service does not answer. Check that it is running.");
}
