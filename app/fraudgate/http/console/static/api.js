// Calls to the admin routes, and the key that they may need.

const KEY = "fraudgate-admin-key";
const PATIENCE_MS = 15_000;

export const storedKey = () => sessionStorage.getItem(KEY);
export const storeKey = (key) => (key ? sessionStorage.setItem(KEY, key) : sessionStorage.removeItem(KEY));

class Failure extends Error {
  constructor(status, message, problems = []) {
    super(message);
    Object.assign(this, { status, problems });
  }
}

export async function call(path, body) {
  const headers = storedKey() ? { authorization: `Bearer ${storedKey()}` } : {};
  const sending = body && { method: "POST", body: JSON.stringify(body) };
  if (body) headers["content-type"] = "application/json";
  let reply, content;
  try {
    reply = await fetch(path, { ...sending, headers, cache: "no-store", signal: AbortSignal.timeout(PATIENCE_MS) });
    content = await reply.json();
  } catch {
    throw new Failure(0, "The service does not answer. Check that it is running.");
  }
  if (reply.ok) return content;
  // The rest of a 503's message is advice for a payment system.
  const message = reply.status >= 500 ? `${content.message?.split(". ")[0]}. See its log, and try again.` : content.message;
  throw new Failure(reply.status, message, content.problems);
}

// For a panel whose requests replace one another: only the last one asked for is shown.
export function latestOnly(onFailure) {
  let latest = 0;
  return async (request, onReply) => {
    const mine = ++latest;
    const [handle, outcome] = await request.then((reply) => [onReply, reply], (failure) => [onFailure, failure]);
    if (mine === latest) handle(outcome);
  };
}
