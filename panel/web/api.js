// Calls to the admin API, which sits beside the page under the same prefix.

const TIMEOUT_MS = 6000;
const TOKEN_KEY = `fusebox.token ${location.pathname}`;

// The token lasts as long as the tab, and is never put in a cookie or a URL.
export const hasToken = () => sessionStorage.getItem(TOKEN_KEY) !== null;
export const forgetToken = () => sessionStorage.removeItem(TOKEN_KEY);

// What the API last said of the token: 'accepted', 'missing' or 'wrong', or 'sent' until it has
// seen a new one. A request that gets no response says nothing of it.
let verdict = 'accepted';
export const tokenState = () => verdict;

export function setToken(token) {
  sessionStorage.setItem(TOKEN_KEY, token);
  verdict = 'sent';
}

// A failure has the fields of the API's problem. Its code is 'unreachable' if the API did not respond.
const failure = (detail, problem) => Object.assign(new Error(detail), { code: 'unreachable' }, problem);

// call GETs path, or POSTs body to it. It gives the response's JSON or, with asFile, a Blob.
export async function call(path, body, { timeoutMs = TIMEOUT_MS, asFile = false } = {}) {
  const headers = {};
  const token = sessionStorage.getItem(TOKEN_KEY);
  if (token !== null) headers.Authorization = `Bearer ${asBytes(token)}`;
  if (body) headers['Content-Type'] = 'application/json';
  let response, data;
  try {
    // Resolved without the page's user:password@, which fetch refuses.
    response = await fetch(`${location.origin}${location.pathname}api/v1/${path}`, {
      method: body ? 'POST' : 'GET',
      body: body && JSON.stringify(body),
      headers,
      signal: AbortSignal.timeout(timeoutMs),
    });
    if (asFile && response.ok) data = await response.blob();
    else data = response.status === 204 ? null : await response.json();
  } catch {
    throw failure(response ? `Something else responded, with status ${response.status}.` : 'Fusebox does not respond.');
  }
  if (token === sessionStorage.getItem(TOKEN_KEY)) {
    if (response.ok) verdict = 'accepted';
    else if (data?.code === 'token-needed') verdict = token === null ? 'missing' : 'wrong';
  }
  if (response.ok) return data;
  throw failure(data?.detail ?? `The response had status ${response.status}.`, data);
}

// A header is bytes, which fetch takes as Latin-1 characters.
const asBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));
