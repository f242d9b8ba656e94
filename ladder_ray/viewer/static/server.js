// Requests to the viewer's server. Pictures come the same way, since an <img> cannot send a token.

import { changed, fresh } from "./address.js";

const TOKEN = "ladder-token";
const PICTURES_KEPT = 1500;
const pictures = new Map();
let stamp = null; // of the run that the page shows. A viewer that has since been started on another one refuses it

export const storedToken = () => sessionStorage.getItem(TOKEN) ?? localStorage.getItem(TOKEN);

// One that is typed may be the user's lasting secret, so only this tab keeps it. A whole link will do too.
export const useToken = (typed) => sessionStorage.setItem(TOKEN, typed.trim().replace(/^http.*#token=/, ""));

// The link's token ends with the viewer, so other tabs may share it. It leaves the address at once.
export function takeTokenFromLink() {
  const token = location.hash.match(/^#token=([\w-]+)/)?.[1];
  if (!token) return false;
  sessionStorage.removeItem(TOKEN);
  localStorage.setItem(TOKEN, token);
  history.replaceState(null, "", location.pathname + location.search);
  return true;
}

export const expectRun = (run) => (stamp = run.stamp);

async function request(path, query, init = {}) {
  const token = storedToken();
  const headers = {
    "Content-Type": "application/json",
    ...(token && { Authorization: `Bearer ${token}` }),
    ...(stamp && { "Ladder-Run": stamp }),
  };
  const response = await fetch(`api/${path}?${query}`, { ...init, headers }).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The viewer does not answer. Is it still running?");
  });
  if (response.ok) return response;
  if (response.status === 401) {
    dispatchEvent(new Event("refused"));
    throw new Error("The viewer needs its token, so nothing was read or saved.");
  }
  const problem = await response.json().catch(() => ({ error: `The viewer answered with status ${response.status}.` }));
  throw Object.assign(new Error(problem.error), { status: response.status });
}

export const get = async (path, query = fresh()) => (await request(path, query)).json();

export const post = async (path, body, query = fresh()) =>
  (await request(path, query, { method: "POST", body: JSON.stringify(body) })).json();

export async function picture(row, side, signal) {
  const query = changed({ side }, fresh());
  const key = `${row}?${query}`;
  if (!pictures.has(key)) {
    pictures.set(key, URL.createObjectURL(await (await request(`pictures/${row}`, query, { signal })).blob()));
  }
  if (pictures.size > PICTURES_KEPT) {
    const [oldest, url] = pictures.entries().next().value;
    URL.revokeObjectURL(url);
    pictures.delete(oldest);
  }
  return pictures.get(key);
}
