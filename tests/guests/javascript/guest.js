// See ../README.md.

import { guest } from "./sdk/rowferry-guest.js";

export const api = guest((table) => {
  if (table.config.mode === "echo") {
    table.fields.forEach((field) => table.edit(field.name));
    return { mapType: (field) => (field.name === "n" ? "bigint" : undefined) };
  }
  table.read("tags");
  table.drop("tags");
  table.fanOut("place", "int32");
  table.add("word", "text");
  table.add("note", "text");
  return {
    row: ({ tags }, operation) =>
      (tags?.match(/\S+/g) ?? []).map((word, place) => {
        if (word === "bad") throw new Error("a bad tag");
        if (word === "stray") return { place, tags: "changed" };
        return { place, word, note: `${table.name} ${operation}` };
      }),
  };
});
