// The page in Chromium. On the stage, `victim` has two threads that share a CPU with the much
// heavier `hog`; the workload named with markup has a thread stuck in a page fault, and one that
// keeps waiting on a futex; `locked` waits for a file lock; and one with a very long name sleeps.

/** @import { Answer } from "../../src/http/page/answer.js" */

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { test } from "node:test";

import "./past.js";
import { download, open, see, stage } from "./support.js";

const [victim, hog, markup] = [`${stage.root}/victim`, `${stage.root}/hog`, `${stage.root}/${stage.markup}`];
/** The kernel keeps 15 bytes of a thread's name. */
const markupThread = stage.markup.slice(0, 15);

void test("the victim leads, with a bar in its state's colour, and waits behind the hog", async (t) => {
  const { page, response } = await open(t);
  assert.match(response?.headers()["content-security-policy"] ?? "", /^default-src 'none'; script-src 'self';/);
  const row = await see(page, "#workloads tbody tr:first-child", victim, "runqueue", /(9\d|100)%/);
  const piece = row.locator(".bar i").first();
  assert.equal(await piece.evaluate((element) => getComputedStyle(element).backgroundColor), "rgb(229, 72, 77)");
  const [part, whole] = [await piece.boundingBox(), await row.locator(".bar").boundingBox()];
  assert(part && whole && part.width > 0.8 * whole.width);
  await see(page, "#verdicts li", `${victim} is slow because it waits for CPUs that ${hog} is using`);
  await see(page, "#findings li", victim, "waiting for a CPU", `behind ${hog}`);
  await see(page, "#blame li", `${victim}↳ behind ${hog}`);
  await see(page, "#events li", victim, "preempted", "runqueue", hog);
  await see(page, "#collectors li", "offcpu", /running|degraded/);

  await page.getByLabel("Find by name").fill("HoG");
  await see(page, "#workloads tbody tr:only-child", hog);
  for (const other of ["#verdicts", "#blame", "#events"]) await see(page, `${other} li`, victim);
  await page.locator("#workloads").getByRole("link", { name: "hog" }).click();
  await see(page, "h1", hog);
  await see(page, "#blame li", `${victim}↳ behind ${hog}`);
  await page.goBack();
  await see(page, "#workloads tbody tr:only-child", hog);
});

void test("markup in the names of a workload, a thread and a function stays text", async (t) => {
  const { page } = await open(t);
  await see(page, "#stuck li", markup, `${markupThread} ${String(stage.stuckTid)}`, "stuck", "memory");
  await see(page, "#findings li", markup, "still stuck");
  assert.equal(await page.locator("main img").count(), 0);

  await page.locator("#workloads").getByRole("link", { name: stage.markup }).click();
  await see(page, "#flame a.kernel", "handle_userfault");
  assert((await page.title()).startsWith(markup));
  await page.locator("#flame").getByRole("link", { name: "Waiting" }).click();
  await (await see(page, "#flame a.user", stage.markup)).click();
  await page.waitForURL(/zoom=/);
  const svg = (await download(page, "SVG")).text;
  assert(svg.includes("&lt;img src=x onerror=alert(1)&gt;") && !svg.includes("<img") && !svg.includes("victim"));

  await (await see(page, "#events summary", markupThread, "futex")).click();
  await see(page, "#events [open] .stack li", stage.markup);
  await see(page, "#status", "Paused while a stack is open");
  assert.equal(await page.locator("main img").count(), 0);
});

void test("it asks nothing while hidden or paused, and goes on afterwards", async (t) => {
  const { page } = await open(t, { fakeClock: true });
  // Counted in the page, since the browser reports a request some time after it is made.
  const counter = await page.evaluateHandle(() => {
    const [counter, fetch] = [{ count: 0 }, window.fetch.bind(window)];
    window.fetch = (...words) => (counter.count++, fetch(...words));
    return counter;
  });
  const asked = () => counter.evaluate(({ count }) => count);
  /** @param {boolean} value A headless browser hides no page. */
  const hide = (value) =>
    page.evaluate((value) => {
      Object.defineProperty(document, "hidden", { value, configurable: true });
      document.dispatchEvent(new Event("visibilitychange"));
    }, value);
  const press = () => page.locator("#pause").click();
  for (const { stop, go } of [
    { stop: () => hide(true), go: () => hide(false) },
    { stop: press, go: press },
  ]) {
    await stop();
    await see(page, "#status", "Paused");
    const [count, stretch] = [await asked(), await page.locator("#stretch").innerText()];
    await page.clock.runFor(60_000);
    assert.equal(await asked(), count);
    await go();
    await page.locator("#stretch").filter({ hasNotText: stretch }).waitFor();
    assert((await asked()) > count);
  }
});

void test("a broken port-forward is reported, and the page recovers", async (t) => {
  const { page, setCut } = await open(t, { fakeClock: true });
  setCut(true);
  await page.clock.fastForward(20_000);
  await see(page, "#error", "doesn't answer", "port-forward");
  await see(page, "#workloads tr", victim);
  setCut(false);
  await page.clock.fastForward(20_000);
  await page.locator("#error").waitFor({ state: "hidden" });
  await see(page, "#status", "Live");
});

void test("without privileges it gives the cause and the remedy, and claims no calm", async (t) => {
  const { page } = await open(t, { port: stage.unprivilegedPort });
  await see(page, "main .banner", "offcpu collector is unsupported", "CAP_BPF");
  await see(page, "#collectors li .remedy", /root|CAP_BPF/);
  assert.doesNotMatch(await page.locator("main").innerText(), /Nothing that was measured|None in this stretch/);
  if (existsSync("/proc/pressure/cpu")) await see(page, "#stretch", /Node pressure: cpu [1-9]/);
});

void test("a phone's width needs no scrolling sideways", async (t) => {
  const { page } = await open(t, { width: 360 });
  const overflow = () => page.evaluate(() => document.documentElement.scrollWidth - innerWidth);
  assert.equal(await overflow(), 0);
  await page.locator("#workloads").getByRole("link", { name: "idle-xxx" }).click();
  await see(page, "#verdicts li", "Nothing that was measured holds up this workload", "Ruled out");
  assert.equal(await overflow(), 0);
});

void test("a name is matched whole, and a mistake in the address has a way out", async (t) => {
  const { page } = await open(t, { place: { workload: stage.root } });
  await see(page, "main .note", "No workload of this name");
  await page.goto(page.url().replace(/#.*/, "#from=1&to=2"));
  await see(page, "#missing", "has expired");
  assert.doesNotMatch(await page.locator("main").innerText(), /Nothing that was measured|None in this stretch/);
  await page.getByRole("link", { name: "Show the oldest stretch" }).click();
  await see(page, "#workloads tr", victim);
});

void test("a click or a drag in the timeline chooses a stretch", async (t) => {
  const { page } = await open(t, { place: { since: "15m" } });
  const bars = page.locator(".plot .column");
  await bars.nth(1).waitFor();
  const first = /^\S+/.exec((await bars.first().getAttribute("title")) ?? "")?.[0] ?? assert.fail();
  await bars.first().click();
  await see(page, "#status", "A past stretch");
  await see(page, "#stretch", new RegExp(`^${first} to \\S+ \\([12]\\d s\\)`));
  await see(page, "h1", /held workloads up/);
  await see(page, "#stuck li", String(stage.stuckTid));
  assert.equal(await page.locator(".plot a.chosen").count(), 1);

  const [start, end] = [await bars.first().boundingBox(), await page.locator(".plot").boundingBox()];
  assert(start && end);
  await page.mouse.move(start.x + 2, start.y + 10);
  await page.mouse.down();
  await page.mouse.move(end.x + end.width + 5, start.y + 10, { steps: 3 });
  await page.mouse.up();
  await page.waitForURL((url) => {
    const place = new URLSearchParams(url.hash.slice(1));
    return Number(place.get("to")) > Number(place.get("from"));
  });
  await page.reload();
  await page.locator(".plot a.chosen").nth(1).waitFor();
});

void test("the focus stays with its workload when the list changes its order", async (t) => {
  const { page } = await open(t);
  await page.locator("#workloads").getByRole("link", { name: "victim" }).focus();
  await page.route("**/page/answer*", async (route) => {
    /** @type {unknown} */
    const json = await (await route.fetch()).json();
    /** @type {Answer} */ (json).workloads.reverse();
    await route.fulfill({ json });
  });
  await see(page, "#workloads tbody tr:last-child", victim);
  assert.equal(await page.locator(":focus").innerText(), victim);
  await page.unrouteAll({ behavior: "ignoreErrors" });
});

void test("a paused page's flame graph is of the stretch on screen", async (t) => {
  const place = { workload: victim, since: "15m" };
  const { page } = await open(t, { place });
  await page.locator("#pause").click();
  const atFirst = await download(page, "SVG");
  const live = (await open(t, { place })).page;
  await live
    .locator("#stretch")
    .filter({ hasNotText: (await live.locator("#stretch").innerText()).slice(0, 20) })
    .waitFor();
  assert.notEqual((await download(live, "SVG")).text, atFirst.text);
  assert.equal((await download(page, "SVG")).text, atFirst.text);
});

void test("a thread that waits for a file lock is listed as stuck", async (t) => {
  const { page } = await open(t);
  await see(page, "#stuck li", `${stage.root}/locked`, `flock ${String(stage.lockedTid)}`, "file_lock");
});

void test("the longest slow events are shown, with a count of the rest", async (t) => {
  const { page } = await open(t, { place: { since: "15m" } });
  await see(page, "#events .note", /And \d+ shorter one/);
  await page.locator("#pause").click();
  const lengths = async () => {
    const texts = await page.locator("#events .length").allInnerTexts();
    return texts.map((text) => parseFloat(text) * (text.endsWith("ms") ? 1 : 1000));
  };
  const first = await lengths();
  await page.locator("#events").getByRole("link", { name: "Show more" }).click();
  await page.locator("#events .length").nth(10).waitFor();
  assert.deepEqual(first, (await lengths()).sort((a, b) => b - a).slice(0, 10));
});

void test("the timeline and the flame graph are one stop each, with arrow keys", async (t) => {
  const { page } = await open(t, { place: { workload: victim, since: "15m" } });
  const bars = page.locator(".plot .column");
  await bars.nth(1).waitFor();
  for (const chart of [".plot", ".flame"]) {
    await page.locator(chart).focus();
    await page.keyboard.press("ArrowLeft");
    assert.equal(await page.locator(`${chart} a:focus`).count(), 1);
    await page.keyboard.press("Tab");
    assert.equal(await page.locator(`${chart}:focus-within`).count(), 0);
  }
  await page.locator(".flame").focus();
  for (const key of ["ArrowDown", "ArrowDown"]) await page.keyboard.press(key);
  await see(page, ".flame a.wait:focus", "runqueue");

  await page.locator(".plot").focus();
  for (const key of ["ArrowLeft", "Home", "ArrowRight", "Enter"]) await page.keyboard.press(key);
  await see(page, "#status", "A past stretch");
  await bars.first().and(page.locator(":not(.chosen)")).waitFor();
  await bars.nth(1).and(page.locator(".chosen:focus")).waitFor();
  for (const key of ["ArrowLeft", "Shift+Enter"]) await page.keyboard.press(key);
  await bars.first().and(page.locator(".chosen")).waitFor();
  assert.equal(await page.locator(".plot .chosen").count(), 2);
});
