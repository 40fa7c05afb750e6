// The service's API. Paths are relative, so the page also works under a proxy's sub-path.

const TOKEN_KEY = "prefixhunter.token";
const TIMEOUT_MS = 8000;
const RECONNECT_MS = 2000;
/** How long a stored answer is reused when no event has come to say that it changed. */
const STALE_MS = 5000;

export class Refusal extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export const savedToken = () => sessionStorage.getItem(TOKEN_KEY) ?? localStorage.getItem(TOKEN_KEY);

export function saveToken(token, lasting) {
  for (const storage of [sessionStorage, localStorage]) storage.removeItem(TOKEN_KEY);
  if (token) (lasting ? localStorage : sessionStorage).setItem(TOKEN_KEY, token);
}

export async function request(method, path, body, token = savedToken()) {
  const response = await fetch(`v1/${path}`, {
    method,
    body: body && JSON.stringify(body),
    headers: { ...(body && { "Content-Type": "application/json" }), ...(token && { Authorization: `Bearer ${token}` }) },
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({ detail: `HTTP status ${response.status}` }));
  throw new Refusal(response.status, problem.detail);
}

export const get = async (path) => (await request("GET", path)).json();

const answers = new Map();
export const forgetAnswers = () => answers.clear();

/** For what changes only with an event. */
export function getStored(path) {
  if (!answers.has(path)) {
    answers.set(path, get(path));
    setTimeout(() => answers.delete(path), STALE_MS);
  }
  return answers.get(path);
}

let socket = null;
let connectedAt = -Infinity;

/** Call `onNews` when a detection opens, changes or ends. Call this again to reconnect. */
export function listen(onNews) {
  if (socket?.readyState <= WebSocket.OPEN || performance.now() - connectedAt < RECONNECT_MS) return;
  connectedAt = performance.now();
  const token = savedToken();
  const url = new URL("v1/events", document.baseURI).href.replace("http", "ws");
  socket = new WebSocket(url, token ? ["prefixhunter", `token.${encodeURIComponent(token)}`] : []);
  socket.onmessage = ({ data }) => {
    forgetAnswers();
    if (JSON.parse(data).type !== "updated") onNews();
  };
}
