// Sends forms without leaving the page, so that a failure shows a message and keeps what was typed.
"use strict";

const unsent = document.getElementById("unsent");
const parsed = (html) => new DOMParser().parseFromString(html, "text/html");
let isLeaving = false;

function causeOf(status, body) {
  if (status === 401) return "You are signed out, so nothing was done. Open a new login link in another tab, then send this again.";
  if (status === 403) return parsed(body).getElementById("cause")?.textContent ?? "That is not allowed.";
  if (status === 404) return "What this is about no longer exists, so nothing was done.";
  if (status === 413) return "That is too large to send.";
  const outage = status === 503 && parsed(body).querySelector("h1")?.textContent;
  const cause = outage || (status ? `The server failed with status ${status}` : "The server did not answer");
  return `${cause}, so this may not have been done. Check in another tab before you send it again.`;
}

function showFailure(form, status, body) {
  const hasText = [...form.querySelectorAll("textarea, input:not([type])")].some((field) => field.value);
  unsent.firstElementChild.textContent = causeOf(status, body) + (hasText ? " What you typed is still here." : "");
  unsent.hidden = false;
}

function goTo(address) {
  const target = new URL(address, location.href);
  if (target.pathname + target.search !== location.pathname + location.search) return location.assign(target);
  // To its own address with a fragment, the browser would only scroll.
  history.replaceState(null, "", `${location.pathname}?sent`);
  location.replace(target);
}

// The server sent the form back, with errors or an estimate. It posts to the address that it came from.
function showForm(page, address) {
  if (address.pathname !== location.pathname) {
    history.pushState(null, "", address);
    window.addEventListener("popstate", () => location.reload());
  }
  const main = page.querySelector("main");
  document.title = page.title;
  document.querySelector("main").replaceWith(main);
  htmx.process(main);
  const news = main.querySelector("[aria-invalid], .banner") ?? main;
  if (news.tabIndex < 0) news.tabIndex = -1;
  news.focus();
}

// Resolves to whether the browser is now leaving the page.
async function send(form, submitter) {
  // `form.action` may be one of the form's buttons.
  const address = new URL(form.getAttribute("action") ?? "", location.href);
  // An upload's answer is a page that arrives bit by bit. So the browser sends it, once the server is seen to be ready.
  const isUpload = form.enctype === "multipart/form-data";
  const request = isUpload ? {} : { method: "POST", body: new URLSearchParams(new FormData(form, submitter)) };
  const response = await fetch(address, { ...request, headers: { "X-Requested-With": "forms.js" } }).catch(() => null);
  const [status, body] = [response?.status, await response?.text().catch(() => "")];
  // A link that was followed meanwhile wins, as it would over a plain form.
  if (isLeaving && status === 204) return false;
  if (status === 204) {
    goTo(response.headers.get("Location"));
  } else if (isUpload && status === 200) {
    renewToken(form);
    form.submit();
  } else {
    const page = [200, 400].includes(status) && parsed(body);
    if (page && (status === 200 || page.querySelector("main form"))) showForm(page, new URL(response.headers.get("Content-Location") ?? "", response.url));
    else showFailure(form, status, body);
    return false;
  }
  return true;
}

// Signing in again, in any tab, changes the token.
function renewToken(form) {
  const token = document.cookie.match(/(?:^|; )csrftoken=(\w+)/)?.[1];
  if (token) form.elements.csrfmiddlewaretoken.value = token;
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.getAttribute("method") !== "post") return;
  renewToken(form);
  unsent.hidden = true;
  if (form.hasAttribute("hx-post")) return;
  event.preventDefault();
  // A double click must not start two paid runs.
  if (form.hasAttribute("aria-busy") || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  form.setAttribute("aria-busy", "true");
  isLeaving = false;
  if (!(await send(form, event.submitter))) form.removeAttribute("aria-busy");
}, { capture: true });

document.addEventListener("htmx:afterRequest", ({ detail: { elt, requestConfig, successful, xhr } }) => {
  if (requestConfig.verb === "post" && !successful) showFailure(elt, xhr.status, xhr.responseText);
});

unsent.querySelector("button").addEventListener("click", () => (unsent.hidden = true));
window.addEventListener("beforeunload", () => (isLeaving = true));
window.addEventListener("pageshow", () => document.querySelectorAll("form[aria-busy]").forEach((form) => form.removeAttribute("aria-busy")));
