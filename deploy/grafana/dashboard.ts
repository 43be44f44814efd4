// Lays panels out, and adds what every dashboard has: variables, and links to the others.

import * as ui from "@grafana/schema";

import { type BoardName, uid } from "./links.js";
import { DATASOURCE, type Panel } from "./panels.js";
import { NATIVE, NATIVE_QUERY, Scope, VARIABLES, type Variable } from "./promql.js";

const TAG = "stallscope";
const PAGE_WIDTH = 24;

interface Section {
  title: string;
  /** For collectors that are off by default. */
  collapsed?: boolean;
  lines: Panel[][];
}

export interface Board {
  name: BoardName;
  description: string;
  scope: Scope;
  sections: Section[];
}

function variable(name: Variable, wider: Variable[]): ui.VariableModel {
  const series = new Scope(wider).series(name === "node" ? "build_info" : "threads");
  return {
    type: "query",
    name,
    datasource: DATASOURCE,
    query: `label_values(${series}, ${VARIABLES[name]})`,
    refresh: ui.VariableRefresh.onTimeRangeChanged,
    sort: ui.VariableSort.alphabeticalAsc,
    multi: true,
    includeAll: true,
    // Unlike a list of every value, this matches series that lack the label.
    allValue: ".*",
    current: { text: "All", value: "$__all" },
  };
}

const native: ui.VariableModel = {
  type: "query",
  name: NATIVE,
  hide: ui.VariableHide.hideVariable,
  skipUrlSync: true,
  datasource: DATASOURCE,
  query: `query_result(${NATIVE_QUERY})`,
  regex: '/prefix="([^"]+)"/',
  refresh: ui.VariableRefresh.onDashboardLoad,
  current: { text: "histogram_", value: "histogram_" },
};

function layOut(sections: Section[]): (ui.Panel | ui.RowPanel)[] {
  let [id, y] = [0, 0];
  const place = (line: Panel[]): ui.Panel[] => {
    const h = Math.max(...line.map(({ size }) => size.h));
    let x = 0;
    const placed = line.map(({ size, ...panel }) => {
      const w = size.w ?? PAGE_WIDTH / line.length;
      x += w;
      return { id: ++id, gridPos: { x: x - w, y, w, h }, ...panel };
    });
    if (x !== PAGE_WIDTH || !placed.every(({ gridPos }) => Number.isInteger(gridPos.w))) {
      throw new Error(`the line of "${line[0]?.title}" doesn't divide the page's ${PAGE_WIDTH} columns`);
    }
    y += h;
    return placed;
  };
  return sections.flatMap(({ title, collapsed = false, lines }) => {
    const gridPos = { x: 0, y: y++, w: PAGE_WIDTH, h: 1 };
    const row: ui.RowPanel = { id: ++id, gridPos, type: "row", title, collapsed, panels: [] };
    const panels = lines.flatMap(place);
    if (!collapsed) return [row, ...panels];
    y = gridPos.y + 1;
    return [{ ...row, panels }];
  });
}

export function dashboard(board: Board): ui.Dashboard {
  const { variables } = board.scope;
  return {
    uid: uid(board.name),
    title: `stallscope / ${board.name}`,
    description: board.description,
    tags: [TAG],
    schemaVersion: 39,
    time: { from: "now-30m", to: "now" },
    refresh: "1m",
    graphTooltip: ui.DashboardCursorSync.Crosshair,
    links: [
      {
        type: "dashboards",
        tags: [TAG],
        title: TAG,
        tooltip: "",
        icon: "dashboard",
        asDropdown: false,
        includeVars: true,
        keepTime: true,
        targetBlank: false,
      },
    ],
    templating: {
      list: [
        { type: "datasource", name: "datasource", label: "data source", query: DATASOURCE.type },
        native,
        ...variables.map((name, index) => variable(name, variables.slice(0, index))),
      ],
    },
    panels: layOut(board.sections),
  };
}
