export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

// An integer that a double cannot hold keeps its digits, and JSON.stringify writes them back.
export const parse = (text) =>
  JSON.parse(text, (_, value, context) =>
    typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source) ? JSON.rawJSON(context.source) : value);

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (text) => sessionStorage.setItem("token", text.replace(/[^!-~]/g, "")),
  drop: () => sessionStorage.removeItem("token"),
};

async function call(path, options = {}) {
  const response = await fetch(path, { ...options, headers: token.get() ? { Authorization: `Bearer ${token.get()}` } : {} });
  const body = parse(await response.text());
  if (!response.ok) throw new Refusal(response.status, body.error.message);
  return body;
}

export const view = (name, parameters = {}) =>
  call(`/dashboard/${name}?${new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null))}`);
export const ask = (query) => call("/v1/queries", { method: "POST", body: JSON.stringify(query) });
