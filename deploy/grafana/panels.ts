// The kinds of panel, in the types of Grafana's own schema.

import type { Dataquery } from "@grafana/grafana-foundation-sdk/prometheus";
import type * as units from "@grafana/grafana-foundation-sdk/units";
import * as ui from "@grafana/schema";
import type * as Heatmap from "@grafana/schema/dist/esm/raw/composable/heatmap/panelcfg/x/HeatmapPanelCfg_types.gen";
import type * as Stat from "@grafana/schema/dist/esm/raw/composable/stat/panelcfg/x/StatPanelCfg_types.gen";
import type * as TimeSeries from "@grafana/schema/dist/esm/raw/composable/timeseries/panelcfg/x/TimeSeriesPanelCfg_types.gen";

import type { Colours } from "./colours.js";

export const DATASOURCE: ui.DataSourceRef = { type: "prometheus", uid: "${datasource}" };

export type Unit = Extract<(typeof units)[keyof typeof units], string> | `suffix:${string}`;
export const THREADS: Unit = "suffix: threads";
export const CPUS: Unit = "suffix: CPUs";

export interface Link {
  title: string;
  url: string;
}

type Target = Omit<Dataquery, "_implementsDataqueryVariant" | "format"> & {
  format?: `${NonNullable<Dataquery["format"]>}`;
};

export interface About {
  title: string;
  description: string;
  /** In 24ths of the page. By default, the panels of a line share it equally. */
  width?: number;
}

interface Measure extends About {
  unit: Unit;
  /** Shown in place of "No data". */
  empty?: string;
}

export type Panel = ui.Panel & { size: { w?: number; h: number } };

export function panel(about: About, type: string, height: number, targets: Target[]): Panel {
  return {
    type,
    title: about.title,
    description: about.description,
    size: { w: about.width, h: height },
    datasource: DATASOURCE,
    targets: targets.map((target, index) => ({ refId: refId(index), datasource: DATASOURCE, ...target })),
  };
}

export function refId(index: number): string {
  return String.fromCharCode("A".charCodeAt(0) + index);
}

/** A colour from 0 on, and another from each of some values. */
export function thresholds(base: string, steps: [number, string][] = []): ui.ThresholdsConfig {
  return {
    mode: ui.ThresholdsMode.Absolute,
    steps: [{ value: null, color: base }, ...steps.map(([value, color]) => ({ value, color }))],
  };
}

interface Graph extends Measure {
  /** Queries by their legends. */
  lines: Record<string, string>;
  stacked?: boolean;
  colours?: Colours;
  /** The legend of the query whose exemplars are shown. */
  exemplars?: string;
  link?: Link;
}

export function graph(spec: Graph): Panel {
  const targets = Object.entries(spec.lines).map(([legendFormat, expr]) => ({
    expr,
    legendFormat,
    range: true,
    exemplar: legendFormat === spec.exemplars,
  }));
  const custom = {
    drawStyle: ui.GraphDrawStyle.Line,
    fillOpacity: spec.stacked ? 70 : 0,
    lineWidth: spec.stacked ? 0 : 2,
    showPoints: ui.VisibilityMode.Auto,
    stacking: { mode: spec.stacked ? ui.StackingMode.Normal : ui.StackingMode.None },
  } satisfies TimeSeries.FieldConfig;
  const overrides = Object.entries(spec.colours ?? {}).map(([name, fixedColor]) => ({
    matcher: { id: "byName", options: name },
    properties: [{ id: "color", value: { mode: ui.FieldColorModeId.Fixed, fixedColor } satisfies ui.FieldColor }],
  }));
  return {
    ...panel(spec, "timeseries", 8, targets),
    options: {
      legend: { showLegend: true, displayMode: ui.LegendDisplayMode.List, placement: "bottom", calcs: [] },
      tooltip: { mode: ui.TooltipDisplayMode.Multi, sort: ui.SortOrder.Descending },
    } satisfies TimeSeries.Options,
    fieldConfig: {
      defaults: {
        unit: spec.unit,
        min: 0,
        noValue: spec.empty,
        color: { mode: ui.FieldColorModeId.PaletteClassic },
        links: spec.link && [spec.link],
        custom,
      },
      overrides,
    },
  };
}

interface Figure extends Measure {
  query: string;
  /** The colours that it takes from these values on. */
  alarms?: [number, string][];
}

/** One number, as of the end of the time range. */
export function figure(spec: Figure): Panel {
  return {
    ...panel(spec, "stat", 4, [{ expr: spec.query, instant: true, range: false }]),
    options: {
      colorMode: ui.BigValueColorMode.Value,
      graphMode: ui.BigValueGraphMode.None,
      reduceOptions: { calcs: ["lastNotNull"] },
    } satisfies Partial<Stat.Options>,
    fieldConfig: {
      defaults: {
        unit: spec.unit,
        noValue: spec.empty,
        color: { mode: ui.FieldColorModeId.Thresholds },
        thresholds: thresholds("text", spec.alarms),
      },
      overrides: [],
    },
  };
}

/** How often durations of each length occur, with exemplars. */
export function heatmap(spec: About & { query: string; empty?: string }): Panel {
  const target: Target = { expr: spec.query, format: "heatmap", legendFormat: "{{le}}", range: true, exemplar: true };
  return {
    ...panel(spec, "heatmap", 8, [target]),
    maxDataPoints: 120,
    options: {
      calculate: false,
      cellGap: 1,
      cellValues: { unit: "cps" satisfies Unit },
      color: { scheme: "Oranges", fill: "dark-orange", exponent: 0.5, steps: 64, reverse: false },
      exemplars: { color: "rgba(255,0,255,0.7)" },
      filterValues: { le: 1e-9 },
      legend: { show: true },
      showValue: ui.VisibilityMode.Never,
      tooltip: { mode: ui.TooltipDisplayMode.Single },
      yAxis: { unit: "s" satisfies Unit },
    } satisfies Heatmap.Options,
    fieldConfig: { defaults: { noValue: spec.empty }, overrides: [] },
  };
}
