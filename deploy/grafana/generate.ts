// Writes the dashboards into the chart. With --check, fails if those that are there are stale.

import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";

import { agent } from "./boards/agent.js";
import { cluster } from "./boards/cluster.js";
import { node } from "./boards/node.js";
import { workload } from "./boards/workload.js";
import { dashboard } from "./dashboard.js";

const FOLDER = "deploy/helm/stallscope/dashboards";

const files = new Map(
  [cluster, workload, node, agent].map((board) => [
    `${board.name}.json`,
    `${JSON.stringify(dashboard(board), null, 2)}\n`,
  ]),
);

function isStale(name: string): boolean {
  const path = `${FOLDER}/${name}`;
  return !existsSync(path) || readFileSync(path, "utf8") !== files.get(name);
}

if (process.argv.includes("--check")) {
  for (const name of [...new Set([...files.keys(), ...readdirSync(FOLDER)])].filter(isStale)) {
    const remedy = files.has(name) ? "Run `npm run dashboards`." : "Remove it.";
    console.error(`error: ${FOLDER}/${name} is not what deploy/grafana makes. ${remedy}`);
    process.exitCode = 1;
  }
} else {
  for (const [name, json] of files) writeFileSync(`${FOLDER}/${name}`, json);
}
