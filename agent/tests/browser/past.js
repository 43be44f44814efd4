// The page on a stored history, and on recordings of real programs.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { test } from "node:test";

import { download, open, see, stage } from "./support.js";

/** @param {string} path */
function explain(path) {
  return execFileSync(stage.stallscope, ["explain", "--from", path], { encoding: "utf8", stdio: "pipe" });
}

void test("a chain leads from the slow service to the root cause and its remedy, hop by hop", async (t) => {
  const { page } = await open(t, { port: stage.chainPort });
  await see(page, "#status", "A recording");
  const verdict = await see(page, "#verdicts li", /victim is slow because .*root is at its limit of 0.10 CPUs/);
  await see(page, "#verdicts .remedy", /Raise cpu.cfs_quota_us of .*root/);
  const hops = await verdict.locator(".hop").allInnerTexts();
  assert.match(
    hops.join("|").replaceAll("\n", " "),
    /^\S+victim\|\S+culprit 127[^|]+\|\S+root \S+PGSQL.5432\|a CPU limit$/,
  );

  await verdict.locator("a.hop").nth(1).click();
  await see(page, "#answers", "1.9 s on average");
  await see(page, "#peers li", /\/root/, "for replies");
  await see(page, "#peers li", /\/victim/);
  await page.locator("a.hop").last().click();
  await see(page, "h1", /\/root$/);
  await see(page, "#verdicts li", "is slow because it is at its limit");
  assert.match(explain((await download(page, "Save")).path), /at\s+its\s+limit/);
});

void test("a workload has its threads by role, and a flame graph with search and zoom", async (t) => {
  const { page } = await open(t, { port: stage.javaPort });
  await page.locator("a.hop").first().click();
  await see(page, "#roles tr", "pool-*-thread-*", "16 threads", "mostly waiting for a Java monitor");
  await page.getByLabel("Find a function").fill("objectmonitor");
  await see(page, "#flame .note", /is in [1-9]\d*% of this time/);
  const found = await see(page, "#flame a.found", "ObjectMonitor");
  await found.click();
  await page.waitForURL(/zoom=/);
  await page.locator('#flame a.found[style*="width: 100%"]').first().waitFor();
});

void test("the timeline has the stored incidents and gaps, and a link to one opens", async (t) => {
  const { page } = await open(t, { port: stage.storingPort, place: { incidents: "all" } });
  await page.locator('.plot .gap[title^="Not measured"]').first().waitFor();
  await page.locator('.plot .incident[title*="garbage"]').first().waitFor({ state: "attached" });
  await (await see(page, "#incidents li", "garbage")).getByRole("link").click();
  await see(page, "#verdicts li", "garbage");
  await page.reload();
  await see(page, "#verdicts li", "garbage");
  assert.match(explain((await download(page, "Save")).path), /garbage/);

  await page.locator("#timeline").getByRole("link", { name: "15 min" }).click();
  await page.locator(".plot .column").nth(4).waitFor();
  await page.goto(page.url().replace(/#.*/, "#from=1000&to=2000"));
  await see(page, "#missing", "has expired", "history.retention");
  await page.getByRole("link", { name: "Show the oldest stretch" }).click();
  await see(page, "#workloads tbody tr", "/shop/cache");
});

void test("an agent that stands still is reported with the figures' age", async (t) => {
  const { page } = await open(t, { port: stage.storingPort, fakeClock: true });
  await see(page, "#status", "Live");
  process.kill(stage.storingPid, "SIGSTOP");
  t.after(() => process.kill(stage.storingPid, "SIGCONT"));
  await page.clock.runFor(6000);
  assert.notEqual(await page.locator("#status").innerText(), "Live");
  await see(page, "#age", /The figures are \d+ s old/);
  await see(page, "#status", "No answer");
  process.kill(stage.storingPid, "SIGCONT");
  await see(page, "#status", "Live");
});
