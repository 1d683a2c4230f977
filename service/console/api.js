// Calling the service. Addresses are relative, so the console works under a proxy's prefix.

const KEY_STORE = "gcbm-api-key";
const BUSY_TRIES = 30;

export class ApiError extends Error {
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

export class Api {
  #askKey;
  #asking = null;

  /** `askKey(wasWrong)` resolves to the key that a person typed. */
  constructor(askKey) {
    this.#askKey = askKey;
  }

  get(route) {
    return this.#call(route, { cache: "no-store" });
  }

  post(route, fields) {
    const headers = { "Content-Type": "application/json" };
    return this.#call(route, { method: "POST", body: JSON.stringify(fields), headers });
  }

  upload(route, image, fields = {}) {
    const body = new FormData();
    body.append("image", image);
    for (const [name, value] of Object.entries(fields)) body.append(name, JSON.stringify(value));
    return this.#call(route, { method: "POST", body });
  }

  async #call(route, request, busyTries = BUSY_TRIES) {
    const key = sessionStorage.getItem(KEY_STORE);
    const headers = { ...request.headers, ...(key && { Authorization: `Bearer ${utf8Bytes(key)}` }) };
    const response = await fetch(route, { ...request, headers }).catch(() => {
      throw new ApiError("unreachable", "The service can’t be reached.");
    });
    if (response.ok) return response.json();
    if (response.status === 401) {
      if (key === sessionStorage.getItem(KEY_STORE)) await this.#renewKey(key !== null);
      return this.#call(route, request, busyTries);
    }
    if (response.status === 429 && busyTries > 0) {
      const seconds = Number(response.headers.get("Retry-After")) || 1;
      await new Promise((resume) => setTimeout(resume, seconds * (1000 + 500 * Math.random())));
      return this.#call(route, request, busyTries - 1);
    }
    const { error } = await response.json().catch(() => ({}));
    throw new ApiError(error?.code, error?.message ?? `The service answered with status ${response.status}.`);
  }

  /** Requests that are refused together share one question. */
  #renewKey(wasWrong) {
    this.#asking ??= this.#askKey(wasWrong).then((key) => {
      sessionStorage.setItem(KEY_STORE, key);
      this.#asking = null;
    });
    return this.#asking;
  }
}

/** A header takes one character for each byte. */
function utf8Bytes(text) {
  return String.fromCharCode(...new TextEncoder().encode(text));
}
