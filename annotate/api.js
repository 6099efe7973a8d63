// Requests to the server.

/** `away` means that the same request may succeed later. */
export class Refusal extends Error {
  constructor(status, answer) {
    super(answer.detail);
    this.status = status;
    this.answer = answer;
    this.away = status === 0 || status === 401 || status >= 500;
  }
}

export const dataset = await (await fetch("/api/dataset")).json();

/** GET, or POST if there is a `body`. */
export async function request(path, { query = {}, body, signal } = {}) {
  const headers = { "X-Dataset": dataset.key, "Content-Type": "application/json" };
  const options = body === undefined ? {} : { method: "POST", body: JSON.stringify(body) };
  let response, content;
  try {
    response = await fetch(`/api/${path}?${new URLSearchParams(query)}`, { headers, signal, ...options });
    content = await response.blob();
  } catch {
    throw new Refusal(0, { detail: "The server does not answer." });
  }
  if (response.ok) return content;
  const explained = content.type === "application/json";
  const fault = { detail: "The server met a fault. Its terminal says more." };
  throw new Refusal(response.status, explained ? JSON.parse(await content.text()) : fault);
}

export const json = async (path, options) => JSON.parse(await (await request(path, options)).text());

export const bitmap = async (path, options) => createImageBitmap(await request(path, options));
