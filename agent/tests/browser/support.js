// A browser, and a way to the agents that tests/kernel/page.rs has started.

/** @import { TestContext } from "node:test" */
/** @import { Page } from "playwright-core" */
/** @import { Socket } from "node:net" */

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { connect, createServer } from "node:net";
import { after } from "node:test";

import { chromium } from "playwright-core";

/**
 * @typedef {object} Stage
 * @property {string} chromium
 * @property {number} port
 * @property {number} unprivilegedPort
 * @property {string} root The cgroup above the workloads.
 * @property {string} markup The name of a workload, and of a function in it.
 * @property {number} stuckTid
 * @property {number} lockedTid
 * @property {number} storingPort An agent whose history has three incidents of an earlier day.
 * @property {number} storingPid
 * @property {number} chainPort `explain --open` on a recording of nginx, Go and Postgres.
 * @property {number} javaPort The same on one of a JVM behind a monitor.
 * @property {string} stallscope
 */

/** @type {unknown} */
const given = JSON.parse(process.env.STAGE ?? assert.fail("run this with: cargo test --test kernel page::"));
export const stage = /** @type {Stage} */ (given);

const browser = await chromium.launch({
  executablePath: stage.chromium,
  args: ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost"],
});
after(() => browser.close());

/**
 * Relays another local port to this one, as kubectl port-forward does.
 * @param {number} port
 */
async function forward(port) {
  /** @type {Set<Socket>} */
  const sockets = new Set();
  let isCut = false;
  const server = createServer((near) => {
    if (isCut) return void near.destroy();
    const far = connect(port, "127.0.0.1");
    for (const socket of [near, far]) sockets.add(socket.on("error", () => [near, far].map((end) => end.destroy())));
    near.pipe(far).pipe(near);
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  const address = server.address();
  assert(address && typeof address === "object");
  /** @param {boolean} cut */
  const setCut = (cut) => {
    isCut = cut;
    if (cut) sockets.forEach((socket) => socket.destroy());
  };
  return { origin: `http://localhost:${String(address.port)}`, setCut };
}

/**
 * Opens the page. The test fails if a request goes elsewhere, or anything is thrown, blocked or alerted.
 * @param {TestContext} test
 * @param {{ port?: number, place?: Record<string, string>, width?: number, fakeClock?: boolean }} options
 */
export async function open(test, { port = stage.port, place = {}, width = 1280, fakeClock = false } = {}) {
  const { origin, setCut } = await forward(port);
  const page = await browser.newPage({ viewport: { width, height: 900 } });
  page.setDefaultTimeout(60_000);
  /** @type {string[]} */
  const requests = [];
  /** @type {string[]} */
  const troubles = [];
  page.on("request", (request) => requests.push(request.url()));
  page.on("pageerror", (error) => troubles.push(error.message));
  page.on("dialog", (dialog) => {
    troubles.push(`dialog: ${dialog.message()}`);
    void dialog.dismiss();
  });
  page.on("console", (message) => {
    // A cut connection is a test's own doing.
    if (message.type() === "error" && !message.text().includes("net::ERR_")) troubles.push(message.text());
  });
  test.after(async () => {
    await page.close();
    setCut(true);
    assert.deepEqual(troubles, []);
    assert.deepEqual(
      requests.filter((url) => !url.startsWith(`${origin}/`)),
      [],
    );
  });
  if (fakeClock) await page.clock.install();
  const response = await page.goto(`${origin}/#${new URLSearchParams(place).toString()}`);
  await page.locator("main section").first().waitFor();
  return { page, response, setCut };
}

/**
 * Waits for an element that has all of these texts.
 * @param {Page} page
 * @param {string} selector
 * @param {(string | RegExp)[]} texts
 */
export async function see(page, selector, ...texts) {
  const found = texts.reduce((locator, hasText) => locator.filter({ hasText }), page.locator(selector)).first();
  await found.waitFor().catch(async () => {
    assert.fail(`no ${selector} with ${texts.join(", ")} in:\n${await page.locator("body").innerText()}`);
  });
  return found;
}

/**
 * Clicks a link to a file, and gives that file's path and text.
 * @param {Page} page
 * @param {string} name
 */
export async function download(page, name) {
  const link = page.getByRole("link", { name, exact: true });
  const [file] = await Promise.all([page.waitForEvent("download"), link.click()]);
  return { path: await file.path(), text: await readFile(await file.path(), "utf8") };
}
