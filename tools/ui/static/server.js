import { fill, note } from "./dom.js";

async function reply(request) {
  const response = await request.catch(() => {
    throw new Error("The server does not answer. Is `shardline ui` still running?");
  });
  if (!response.ok) throw new Error((await response.json()).error);
  return response;
}

export async function get(route, values = {}) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(values)) {
    for (const item of [value].flat()) query.append(name, item);
  }
  return (await reply(fetch(`/api/${route}?${query}`))).json();
}

export function post(route, values) {
  const headers = { "Content-Type": "application/json" };
  return reply(fetch(`/api/${route}`, { method: "POST", headers, body: JSON.stringify(values) }));
}

const latest = new WeakMap();

// Calls `show` with the answer, or puts the error in `place`. An overtaken answer is dropped.
export async function load(place, request, show) {
  latest.set(place, request);
  place.ariaBusy = "true";
  const isWanted = () => latest.get(place) === request && place.isConnected;
  try {
    const answer = await request;
    if (isWanted()) await show(answer);
  } catch (error) {
    if (isWanted()) fill(place, note("error", error.message));
  }
  if (isWanted()) place.ariaBusy = "false";
}

// Calls `refresh` every few seconds for as long as `place` is on the page.
export async function follow(place, seconds, refresh) {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
    if (!place.isConnected) return;
    // The server may be restarting. What is shown stays, and the next turn tries again.
    if (!document.hidden) await refresh().catch(() => {});
  }
}
