// A table with a row for each series. A label that no series has gets no column.

import * as ui from "@grafana/schema";
import type * as Table from "@grafana/schema/dist/esm/raw/composable/table/panelcfg/x/TablePanelCfg_types.gen";

import type { Colours } from "./colours.js";
import { type About, type Link, type Panel, type Unit, panel, refId, thresholds } from "./panels.js";

interface Column {
  title: string;
  unit: Unit;
  query: string;
  /** Draws a share as a bar, which takes these colours from these values on. */
  bar?: [number, string][];
}

interface Spec extends About {
  /** In the order of their columns. */
  labels: string[];
  /** Rows are sorted by the first. */
  values: [Column, ...Column[]];
  /** By the label whose cells they are on. */
  links?: Record<string, Link>;
  /** For the label `state`. */
  colours?: Colours;
}

type Override = ui.FieldConfigSource["overrides"][number];

function override(
  column: string,
  { custom, ...standard }: Omit<ui.FieldConfig, "custom"> & { custom?: Partial<Table.FieldConfig> },
): Override {
  const own = Object.entries(custom ?? {}).map(([key, value]) => [`custom.${key}`, value] as const);
  const properties = [...Object.entries(standard), ...own].map(([id, value]) => ({ id, value }));
  return { matcher: { id: "byName", options: column }, properties };
}

function valueStyle({ title, unit, bar }: Column): Override {
  if (!bar) return override(title, { unit });
  const cellOptions = { type: ui.TableCellDisplayMode.Gauge, mode: ui.BarGaugeDisplayMode.Basic } as const;
  const color = { mode: ui.FieldColorModeId.Thresholds };
  return override(title, {
    unit,
    min: 0,
    max: 1,
    color,
    thresholds: thresholds("green", bar),
    custom: { cellOptions },
  });
}

function stateStyle(colours: Colours): Override {
  const options = Object.fromEntries(Object.entries(colours).map(([state, color]) => [state, { color }]));
  return override("state", {
    mappings: [{ type: ui.MappingType.ValueToText, options }],
    custom: { cellOptions: { type: ui.TableCellDisplayMode.ColorText } },
  });
}

export function table(spec: Spec): Panel {
  const { values, labels } = spec;
  const targets = values.map(({ query }) => ({ expr: query, format: "table", instant: true, range: false }) as const);
  // The data source adds a query's letter only if there are several.
  const field = (index: number): string => (values.length > 1 ? `Value #${refId(index)}` : "Value");
  const order = [...labels, ...values.map((_, index) => field(index))];
  const organize = {
    excludeByName: { Time: true },
    indexByName: Object.fromEntries(order.map((name, index) => [name, index])),
    renameByName: Object.fromEntries(values.map(({ title }, index) => [field(index), title])),
  };
  const links = Object.entries(spec.links ?? {}).map(([label, link]) => override(label, { links: [link] }));
  return {
    ...panel(spec, "table", 9, targets),
    transformations: [
      { id: "merge", options: {} },
      { id: "organize", options: organize },
    ],
    options: {
      frameIndex: 0,
      showHeader: true,
      cellHeight: ui.TableCellHeight.Sm,
      sortBy: [{ displayName: values[0].title, desc: true }],
    } satisfies Table.Options,
    fieldConfig: {
      // With a text for missing values, links would take that for the value of an absent label.
      defaults: { custom: { minWidth: 80 } satisfies Partial<Table.FieldConfig> },
      overrides: [...values.map(valueStyle), ...links, ...(spec.colours ? [stateStyle(spec.colours)] : [])],
    },
  };
}
