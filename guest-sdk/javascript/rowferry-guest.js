// Write rowferry transforms and type mappers in JavaScript.
//
// Values are null, booleans, numbers (up to 32 bits, and floats), bigints (64 bits), Uint8Arrays and strings.
// Decimals, dates, times, UUIDs and JSON are strings in their text form, which loses nothing.

/**
 * @typedef {null | boolean | number | bigint | string | Uint8Array} Value
 * @typedef {Record<string, any>} Row
 * @typedef {"copy" | "insert" | "update" | "delete"} Operation
 * @typedef {{name: string, type: string, nullable: boolean, native: string, comment: string}} Field
 * @typedef {{validity: Uint8Array, offsets: Uint32Array, data: Uint8Array}} Buffers
 *
 * @typedef {object} Handlers
 * @property {(row: Row, operation: Operation) => Row | Row[] | null} [row]
 *   Returns the output row, several, or null to leave the row out. Throwing rejects the row.
 * @property {(field: Field, targetEngine: string, proposal: string) => string | undefined} [mapType]
 *   For a type mapper: the target type of a column, or undefined to agree with the proposal.
 */

/** A table, and what the guest declares about it. Only the columns that it reads reach it. */
export class Table {
  /** @type {Map<string, Field>} */ reads = new Map();
  /** @type {Map<string, {name: string, type: string, nullable: boolean}>} */ writes = new Map();
  /** @type {string[]} */ drops = [];
  /** @type {string[]} */ fanOutKey = [];
  filters = false;

  /**
   * @param {{engine: string, schema: string, name: string, key: string[], fields: Field[]}} table
   * @param {any} config
   */
  constructor({ engine, schema, name, key, fields }, config) {
    this.engine = engine;
    this.schema = schema;
    this.name = name;
    this.key = key;
    this.fields = fields;
    this.config = config;
  }

  /** @param {string} name */
  read(name) {
    const field = this.fields.find((field) => field.name === name);
    if (!field) {
      throw new Error(`there is no column \`${name}\`; the columns are ${this.fields.map((field) => field.name).join(", ")}`);
    }
    this.reads.set(name, field);
    return field;
  }

  /**
   * Reads a column and writes it, with its own type and nullability unless others are given.
   * @param {string} name @param {string} [type] @param {boolean} [nullable]
   */
  edit(name, type, nullable) {
    const old = this.read(name);
    this.add(name, type ?? old.type, nullable ?? old.nullable);
  }

  /**
   * Writes a new column, or replaces one. It is NULL in rows that lack it.
   * @param {string} name @param {string} type
   */
  add(name, type, nullable = true) {
    this.writes.set(name, { name, type, nullable });
  }

  /** @param {string} name */
  drop(name) {
    this.drops.push(name);
  }

  /** Allows `row` to return null. */
  filter() {
    this.filters = true;
  }

  /**
   * Allows `row` to return several rows. This new column tells them apart, and joins the key.
   * @param {string} name @param {string} type
   */
  fanOut(name, type) {
    this.add(name, type, false);
    this.filter();
    this.fanOutKey.push(name);
  }
}

/** @param {string} type */
function layoutOf(type) {
  if (/^(bool|u?int(8|16|24|32)|int64)$/.test(type)) return "int";
  if (type.startsWith("float")) return "float";
  return /^(bytes|binary)/.test(type) ? "bytes" : "text";
}

/** @param {string} type @param {Buffers} buffers @returns {(row: number) => Value} */
function reader(type, { validity, offsets, data }) {
  const view = new DataView(data.buffer, data.byteOffset, data.byteLength);
  const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  const layout = layoutOf(type);
  const whole = layout === "text" ? decoder.decode(data) : "";
  /** @param {number} row */
  const bytes = (row) => data.subarray(offsets[row], offsets[row + 1]);
  /** @type {(row: number) => Value} */
  let read = bytes;
  if (layout === "float") read = (row) => view.getFloat64(row * 8, true);
  else if (type === "bool") read = (row) => data[row * 8] !== 0;
  else if (type === "int64") read = (row) => view.getBigInt64(row * 8, true);
  else if (layout === "int") read = (row) => view.getInt32(row * 8 + 4, true) * 2 ** 32 + view.getUint32(row * 8, true);
  else if (/^(uint64|bits)/.test(type)) read = (row) => BigInt(decoder.decode(bytes(row)));
  // In ASCII, offsets count characters too.
  else if (layout === "text" && whole.length === data.length) read = (row) => whole.slice(offsets[row], offsets[row + 1]);
  else if (layout === "text") read = (row) => decoder.decode(bytes(row));
  return validity.length ? (row) => ((validity[row >> 3] >> (row & 7)) & 1 ? read(row) : null) : read;
}

/** Refuses what a typed array or a text encoder would quietly change. @param {string} layout @param {any} value */
function checked(layout, value) {
  // The arrays that the bindings make fail `instanceof`.
  const kind = typeof value === "object" && value?.[Symbol.toStringTag] === "Uint8Array" ? "bytes" : typeof value;
  if (value === null || value === undefined) return null;
  if (layout === "int" && (kind === "boolean" || Number.isSafeInteger(value))) return BigInt(value);
  if (layout === "int" && kind === "bigint" && BigInt.asIntN(64, value) === value) return value;
  if ((layout === "float" && kind === "number") || (layout === "bytes" && kind === "bytes")) return value;
  if (layout === "text" && ["number", "bigint", "boolean"].includes(kind)) return String(value);
  if (layout === "text" && value instanceof Date) return value.toISOString();
  if (layout === "text" && kind === "string" && value.isWellFormed()) return value;
  throw new Error(`this ${kind} has no exact form as ${layout}`);
}

/** @param {string} layout @param {any[]} values @returns {Buffers} */
function buffers(layout, values) {
  const validity = new Uint8Array((values.length + 7) >> 3);
  values.forEach((value, row) => (validity[row >> 3] |= Number(value !== null) << (row & 7)));
  if (layout === "int" || layout === "float") {
    const numbers = layout === "int" ? BigInt64Array.from(values, (value) => value ?? BigInt(0)) : Float64Array.from(values, (value) => value ?? 0);
    return { validity, offsets: new Uint32Array(), data: new Uint8Array(numbers.buffer) };
  }
  const encoder = new TextEncoder();
  const joined = layout === "text" ? values.join("") : "";
  const encoded = encoder.encode(joined);
  const isAscii = layout === "text" && encoded.length === joined.length;
  const pieces = isAscii || layout === "bytes" ? values : values.map((value) => encoder.encode(value ?? ""));
  const offsets = new Uint32Array(values.length + 1);
  pieces.forEach((piece, row) => (offsets[row + 1] = offsets[row] + (piece?.length ?? 0)));
  if (layout === "text") return { validity, offsets, data: encoded };
  const data = new Uint8Array(offsets[values.length]);
  pieces.forEach((piece, row) => piece && data.set(piece, offsets[row]));
  return { validity, offsets, data };
}

/** @param {unknown} error */
const reason = (error) => (error instanceof Error && error.name === "Error" ? error.message : String(error));

/** The bindings turn a thrown string into the function's error. @template T @param {() => T} call */
function answering(call) {
  try {
    return call();
  } catch (error) {
    throw reason(error);
  }
}

/** @type {Operation[]} */
const OPERATIONS = ["copy", "insert", "update", "delete"];

/** @param {Table} table @param {Handlers} handlers @param {{rows: number, operations: Uint8Array, columns: Buffers[]}} batch */
function eachRow(table, { row: handle = (row) => row }, batch) {
  const reads = [...table.reads.values()].map(({ name, type }, place) => ({ name, read: reader(type, batch.columns[place]) }));
  const writes = [...table.writes.values()].map(({ name, type }) => ({ name, layout: layoutOf(type), values: /** @type {any[]} */ ([]) }));
  const readOnly = [...table.reads.keys()].filter((name) => !table.writes.has(name));
  const sources = [];
  const rejected = [];
  for (let place = 0; place < batch.rows; place++) {
    /** @type {Row} */
    const row = Object.create(null);
    for (const { name, read } of reads) row[name] = read(place);
    const before = readOnly.map((name) => row[name]);
    try {
      const made = handle(row, OPERATIONS[batch.operations[place] ?? 0]);
      if (made === undefined) throw new Error("`row` returned nothing: return the row, or null to leave it out");
      for (const output of Array.isArray(made) ? made : made ? [made] : []) {
        for (const name in output) {
          if (!table.writes.has(name) && !Object.is(output[name], before[readOnly.indexOf(name)])) {
            throw new Error(`the guest sets column \`${name}\`, which it has not declared with table.edit or table.add`);
          }
        }
        for (const { name, layout, values } of writes) values[sources.length] = checked(layout, output[name]);
        sources.push(place);
      }
    } catch (error) {
      rejected.push({ row: place, reason: reason(error) });
    }
  }
  const columns = writes.map(({ layout, values }) => buffers(layout, values.slice(0, sources.length)));
  return { sources: Uint32Array.from(sources), columns, rejected };
}

/**
 * Makes the `api` that a guest exports. `declare` is called once for each table, and again whenever
 * rowferry replaces the instance. `console.log` writes to rowferry's log.
 * @param {(table: Table) => Handlers} declare
 */
export function guest(declare) {
  /** @type {Table} */ let table;
  /** @type {Handlers} */ let handlers;
  return {
    /** @param {ConstructorParameters<typeof Table>[0]} given @param {string} config */
    declare(given, config) {
      table = new Table(given, JSON.parse(config));
      handlers = answering(() => declare(table));
      return {
        reads: [...table.reads.values()].map(({ name, type }) => ({ name, asText: layoutOf(type) === "text" })),
        writes: [...table.writes.values()].map((write) => ({ ...write, asText: layoutOf(write.type) === "text" })),
        drops: table.drops,
        filters: table.filters,
        fanOut: table.fanOutKey,
      };
    },
    /** @param {Parameters<typeof eachRow>[2]} batch */
    transform: (batch) => answering(() => eachRow(table, handlers, batch)),
    /** @param {Field} field @param {string} targetEngine @param {string} proposal */
    mapType: (field, targetEngine, proposal) => answering(() => handlers.mapType?.(field, targetEngine, proposal) ?? undefined),
  };
}
