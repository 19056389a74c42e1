// Requests to the server, which holds all the answers. Each carries the token from the page's own address.
const STOPPED =
  "unida label has stopped, or another tab has finished it. Run the same command again, and this page goes on. " +
  "Every answer that was shown as saved is kept.";

const withToken = (path) => path + location.search;
const pictureAddress = (size, image) => withToken(`/pictures/${size}/${image}`);

// A tab keeps its name over a reload. The name is not stored meanwhile, or a duplicated tab would share it.
const TAB = sessionStorage.getItem("tab") ?? Math.random().toString(36).slice(2, 10);
addEventListener("pageshow", () => sessionStorage.removeItem("tab"));
addEventListener("pagehide", () => {
  sessionStorage.setItem("tab", TAB);
  post({ step: { kind: "leave" } }, { keepalive: true });
});

// Gives the reply, or else an `error` in words, with `isUnreachable` if the server did not answer at all.
async function fetchJson(path, options) {
  try {
    const response = await fetch(withToken(path), options);
    const reply = await response.json().catch(() => ({}));
    if (response.ok) return reply;
    return { error: typeof reply.detail === "string" ? reply.detail : "That did not work. The terminal may say why." };
  } catch {
    return { error: STOPPED, isUnreachable: true };
  }
}

// `request` is a Request of controller.py, without its tab.
function post(request, options) {
  const body = JSON.stringify({ tab: TAB, ...request });
  return fetchJson("/step", { method: "POST", headers: { "Content-Type": "application/json" }, body, ...options });
}
