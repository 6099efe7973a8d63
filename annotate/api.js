// Requests to the server.

/** `away` means that the same request may succeed later. */
export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
    this.away = status === 0 || status === 401 || status >= 500;
  }
}

export const dataset = await (await fetch("/api/dataset")).json();

/** GET, or POST if there is a `body`. The answer is read as `form`: "json", "blob" or "arrayBuffer". */
export async function request(form, path, { query = {}, body, signal } = {}) {
  const headers = { "X-Dataset": dataset.key, "Content-Type": "application/json" };
  const options = body === undefined ? {} : { method: "POST", body: JSON.stringify(body) };
  let response, content;
  try {
    response = await fetch(`/api/${path}?${new URLSearchParams(query)}`, { headers, signal, ...options });
    content = await response[response.ok ? form : "text"]();
  } catch {
    throw new Refusal(0, "The server does not answer.");
  }
  if (response.ok) return content;
  throw new Refusal(
    response.status,
    response.status === 500 ? "The server met a fault. Its terminal says more." : content,
  );
}

export const json = (path, options) => request("json", path, options);

export const bitmap = async (path, options) => createImageBitmap(await request("blob", path, options));
