// Links from a table's row, or a graph's line, to another dashboard.

import type { Link } from "./panels.js";
import { VARIABLES, type Variable } from "./promql.js";

export type BoardName = "cluster" | "workload" | "node" | "agent";

export function uid(board: BoardName): string {
  return `stallscope-${board}`;
}

type Source = "__data.fields" | "__field.labels";

/** An absent label gives an empty value, which selects the series that lack it. */
function link(title: string, board: BoardName, source: Source, variables: Variable[]): Link {
  const values = variables.map((name) => `var-${name}=\${${source}.${VARIABLES[name]}:percentencode}`);
  const query = ["${datasource:queryparam}", "${__url_time_range}", ...values];
  return { title, url: `/d/${uid(board)}?${query.join("&")}` };
}

const OWNER: Variable[] = ["namespace", "owner", "cgroup"];
const rowToWorkload = link("Why it waits", "workload", "__data.fields", ["node", ...OWNER, "pod", "container"]);

export const WORKLOAD_ROW: Record<string, Link> = {
  instance: link("This node", "node", "__data.fields", ["node"]),
  owner: link("All its replicas", "workload", "__data.fields", OWNER),
  pod: rowToWorkload,
  container: rowToWorkload,
  cgroup: rowToWorkload,
};
export const AGENT_ROW = { instance: link("This node's agent", "agent", "__data.fields", ["node"]) };
export const OWNER_LINE = link("Why it waits", "workload", "__field.labels", OWNER);
export const NODE_LINE = link("This node", "node", "__field.labels", ["node"]);
