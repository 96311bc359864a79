// One request to lbaasd, and its failure in the API's own words.

export class ApiError extends Error {
  /**
   * @param {string} message
   * @param {number | null} status `null` if no answer came.
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {unknown} error
 * @param {...(number | null)} statuses
 */
export function hasStatus(error, ...statuses) {
  return error instanceof ApiError && statuses.includes(error.status);
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

/**
 * @typedef {object} RequestOptions
 * @property {object} [body]
 * @property {string} [token]
 * @property {Record<string, string>} [headers]
 * @property {number} [timeoutMs]
 */

/**
 * @param {string} method
 * @param {string} path One that does not start with `/` is under Octavia's.
 * @param {RequestOptions} [options]
 * @returns {Promise<{ headers: Headers, body: unknown }>}
 */
export async function request(method, path, options = {}) {
  const url = path.startsWith("/") ? path : `/load-balancer/v2/lbaas/${path}`;
  const headers = new Headers({ accept: "application/json", "content-type": "application/json", ...options.headers });
  if (options.token) headers.set("x-auth-token", options.token);
  const signal = AbortSignal.timeout(options.timeoutMs ?? 30_000);
  let response;
  let text;
  try {
    response = await fetch(url, { method, headers, body: JSON.stringify(options.body), cache: "no-store", signal });
    text = await response.text();
  } catch {
    throw new ApiError("lbaasd does not answer.", null);
  }
  if (!response.ok) throw new ApiError(faultMessage(text) ?? `The answer was ${response.status}.`, response.status);
  return { headers: response.headers, body: text ? JSON.parse(text) : null };
}

/** @param {string} text */
function faultMessage(text) {
  try {
    /** @type {Api.Fault} */
    const fault = JSON.parse(text);
    return fault.faultstring ?? fault.description ?? fault.NeutronError?.message ?? fault.error?.message;
  } catch {
    // A proxy in front of lbaasd answers in HTML.
    return undefined;
  }
}
