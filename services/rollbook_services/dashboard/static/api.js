// Reading from the server, with the token if it wants one.

import { queryOf } from "./route.js";

export class NeedsToken extends Error {}

export const keepToken = (token) => localStorage.setItem("token", token.trim());

export async function get(path, params = {}, signal = undefined) {
  const token = localStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(`api/${path}${queryOf(params)}`, { headers, signal }).catch(() => {
    throw new Error("The dashboard's server does not answer. This page will keep trying.");
  });
  if (response.status === 401) throw new NeedsToken(token ? "That token was refused." : "");
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

export const getOfRun = (key, what, params, signal) =>
  get(`runs/${encodeURIComponent(key)}/${what}`, params, signal);
