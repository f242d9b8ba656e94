// Requests to the viewer's server. Pictures come the same way, since an <img> cannot send a token.

import { changed, fresh } from "./address.js";

const TOKEN = "ladder-token";
const PICTURES_KEPT = 1500;
const pictures = new Map();

export const useToken = (token) => sessionStorage.setItem(TOKEN, token.trim());

async function request(path, query, init = {}) {
  const token = sessionStorage.getItem(TOKEN);
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(`api/${path}?${query}`, { ...init, headers }).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The viewer does not answer. Is it still running?");
  });
  if (response.ok) return response;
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
