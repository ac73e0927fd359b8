// Every page works without this file.
const RESEND_AFTER_MS = 20_000;
const LONGEST_WARNING_MS = 120_000;

for (const button of document.querySelectorAll("button[data-print]")) {
  button.hidden = false;
  button.addEventListener("click", () => window.print());
}
document.querySelector(".problem[tabindex]")?.focus();

// A notice such as "Saved" is true only once, so Back and reload must not show it again.
const address = new URL(location.href);
if (address.searchParams.has("done")) {
  address.searchParams.delete("done");
  history.replaceState(null, "", address);
}

// Some browsers keep a page in memory for Back, whatever its headers say.
addEventListener("pageshow", (event) => event.persisted && location.reload());

// A second click would throw away the first one's answer, and a new token or an arm is shown only once.
for (const form of document.querySelectorAll("form[method=post]")) {
  let sentAt = -Infinity;
  form.addEventListener("submit", (event) => {
    if (Date.now() - sentAt < RESEND_AFTER_MS) event.preventDefault();
    else sentAt = Date.now();
  });
}

// A page that is left alone gives a warning, and then clears itself. Using it keeps the session alive.
const warning = document.getElementById("idle");
if (warning) {
  const idle = 1000 * warning.dataset.seconds;
  const notice = Math.min(LONGEST_WARNING_MS, idle / 3);
  let aliveAt = Date.now();
  let used = false;

  const keepAlive = async () => {
    used = false;
    const askedAt = Date.now();
    const response = await fetch("/keep-alive", { redirect: "manual" }).catch(() => null);
    if (response?.ok) aliveAt = askedAt;
  };
  for (const name of ["keydown", "pointerdown", "input", "wheel"]) addEventListener(name, () => (used = true));
  warning.querySelector("button").addEventListener("click", keepAlive);
  setInterval(() => {
    const quiet = Date.now() - aliveAt;
    if (quiet >= idle) location.replace(warning.dataset.cleared);
    else if (used && quiet > notice / 2) keepAlive();
    warning.hidden = quiet < idle - notice;
  }, 1000);
}
