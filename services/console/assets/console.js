// Forms, menus and the theme. Pages are rendered on the server: this only sends forms and swaps in what comes back.
"use strict";

const root = document.documentElement;
const $ = (selector, within = document) => within.querySelector(selector);
const $$ = (selector, within = document) => [...within.querySelectorAll(selector)];
const LONGEST_ADDRESS = 16000;
if (localStorage.theme) root.dataset.theme = localStorage.theme;

function toast(text, isError) {
  const message = Object.assign(document.createElement("button"), { textContent: text, className: isError ? "bad" : "" });
  message.onclick = () => message.remove();
  // An open window would dim it.
  ($(":popover-open") ?? document.body).append($("#toast"));
  $("#toast").replaceChildren(message);
  if (!isError && !text.includes("\n")) setTimeout(() => message.remove(), 5000);
}

async function request(address, options) {
  const response = await fetch(address, options).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("Sluicer does not answer. Is it still running?");
  });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok) throw new Error(($(".problem", page) ?? page.body).textContent);
  return page;
}

// Makes `old` like `fresh`, but keeps the box that is being typed in, and so its cursor.
function patch(old, fresh) {
  const focused = document.activeElement;
  if (!old.contains(focused) || !focused.matches("textarea, input:not([type])")) return old.replaceWith(fresh);
  const parts = [...fresh.children];
  if (old === focused || parts.length < old.children.length) return;
  parts.forEach((part, at) => (old.children[at] ? patch(old.children[at], part) : old.append(part)));
}

function swap(page) {
  const focused = document.activeElement;
  for (const fresh of $$("[data-region]", page)) {
    const old = document.getElementById(fresh.id);
    if (!old || old.isEqualNode(fresh)) continue;
    const [last, next] = [old, fresh].map((region) => $("[data-load]", region));
    if (last && last.dataset.load === next?.dataset.load) continue;
    // The last preview stays until the next has come.
    if (last && next) next.replaceChildren(...last.childNodes);
    const scrolled = $(".scroll", old)?.scrollLeft;
    patch(old, fresh);
    if (scrolled) $(".scroll", fresh)?.scrollTo(scrolled, 0);
  }
  if (!focused.isConnected) document.getElementById(focused.id)?.focus();
  document.dispatchEvent(new Event("rendered"));
}

const shown = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    shown.unobserve(target);
    target.ariaBusy = true;
    request(target.dataset.load)
      .then((page) => target.replaceChildren(...page.body.childNodes))
      .catch((error) => target.replaceChildren(Object.assign(document.createElement("div"), { className: "problem", textContent: error.message })))
      .finally(() => (target.ariaBusy = null));
  }
}, { rootMargin: "4000px" });

document.addEventListener("rendered", () => {
  for (const part of $$("[data-load]:not([data-watched])")) {
    part.dataset.watched = "";
    shown.observe(part);
  }
});

function remember(form) {
  const params = new URLSearchParams(new FormData(form));
  if (String(params).length > LONGEST_ADDRESS) for (const { name } of $$("textarea", form)) params.delete(name);
  history.replaceState(null, "", `?${params}`);
}

let pending = new AbortController();
function refreshSoon(form, delay) {
  pending.abort();
  const { signal } = (pending = new AbortController());
  form.ariaBusy = true;
  setTimeout(async () => {
    try {
      const body = new URLSearchParams(new FormData(form));
      swap(await request(form.getAttribute("action"), { method: "POST", body, signal }));
      remember(form);
    } catch (error) {
      if (!signal.aborted) toast(error.message, true);
    }
    if (!signal.aborted) form.ariaBusy = null;
  }, delay);
}

function confirmed(question) {
  const dialog = $("#confirm");
  $("#question").textContent = question;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((answer) => (dialog.onclose = () => answer(dialog.returnValue === "yes")));
}

async function send(form, button) {
  if (button.ariaBusy || (button.dataset.confirm && !(await confirmed(button.dataset.confirm)))) return;
  const data = new FormData(form, button);
  const editor = $("[data-selectable] textarea", form);
  if (editor) {
    remember(form);
    data.set(editor.name, editor.value.slice(editor.selectionStart, editor.selectionEnd) || editor.value);
  }
  const body = form.getAttribute("enctype") ? data : new URLSearchParams(data);
  button.ariaBusy = true;
  $("#toast").replaceChildren();
  try {
    const page = await request(button.getAttribute("formaction") ?? form.getAttribute("action"), { method: "POST", body });
    const next = $("#next", page);
    if (next) {
      pending.abort();
      sessionStorage.notice = next.textContent;
      return location.assign(next.getAttribute("href"));
    }
    swap(page);
  } catch (error) {
    toast(error.message, true);
  }
  button.ariaBusy = null;
}

document.addEventListener("submit", (event) => {
  const { target: form, submitter: button } = event;
  if (form.getAttribute("method") !== "post" || form.matches("[data-plain]")) return;
  event.preventDefault();
  if (form.matches("[data-live]") && !button.hasAttribute("formaction")) refreshSoon(form, 0);
  else send(form, button);
});

document.addEventListener("input", ({ target, inputType }) => {
  if (target.name && target.form?.matches("[data-live]")) refreshSoon(target.form, target.matches("select, [type]") ? 0 : 250);
  const isPicked = target.list && (inputType ?? "insertReplacementText") === "insertReplacementText";
  if (isPicked && target.closest("[data-submits]")) target.form.requestSubmit();
  if (target.dataset.narrows) {
    const wanted = target.value.toLowerCase();
    for (const item of $$(target.dataset.narrows)) item.hidden = !item.dataset.name.toLowerCase().includes(wanted);
  }
});

document.addEventListener("click", ({ target }) => {
  for (const menu of $$(".menu[open]")) menu.open = menu.contains(target);
  const button = target.closest("button");
  if (button?.id === "theme") {
    const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    root.dataset.theme = localStorage.theme = isDark ? "light" : "dark";
  } else if (button?.matches("[data-expands]")) {
    const details = button.closest("tr").nextElementSibling;
    button.ariaExpanded = details.hidden;
    details.hidden = !details.hidden;
  } else if (button?.matches("[data-copies]")) {
    // The clipboard API is missing on a page that is not served over TLS.
    getSelection().selectAllChildren($("pre", button.closest("section")));
    if (document.execCommand("copy")) toast("Copied");
  }
});

document.addEventListener("toggle", ({ target }) => target.matches(":popover-open") && $("input:not([type])", target)?.focus(), true);

document.addEventListener("keydown", (event) => {
  const { target, key } = event;
  const menu = $(".menu[open]");
  if (key === "Escape" && menu) {
    menu.open = false;
    $("summary", menu).focus();
  } else if (key === "Enter" && (event.ctrlKey || event.metaKey) && target.form) {
    target.form.requestSubmit($("button:not([type])", target.form));
  } else if (key === "/" && !target.matches("input, textarea, select")) {
    event.preventDefault();
    ($("[name=q]:not([type])") ?? $("textarea"))?.focus();
  }
});

// A page that follows something is fetched again, unless its controls are in use.
async function follow() {
  const isInUse = () => $(".menu[open], dialog[open], [data-follows] :is(:focus-visible, :active, [aria-busy])") || !getSelection().isCollapsed;
  if (!document.hidden && $("[data-follows]") && !isInUse()) {
    const page = await request(location.href).catch(() => null);
    root.classList.toggle("stale", !page);
    if (page && !isInUse()) swap(page);
  }
  setTimeout(follow, 2000);
}

document.addEventListener("DOMContentLoaded", () => {
  if (sessionStorage.notice) toast(sessionStorage.notice);
  delete sessionStorage.notice;
  const current = $(".sidebar [aria-current]");
  if (current) current.parentElement.scrollLeft = current.offsetLeft - 80;
  document.dispatchEvent(new Event("rendered"));
  setTimeout(follow, 1000);
});
