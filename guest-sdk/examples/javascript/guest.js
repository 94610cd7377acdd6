// Masks email addresses, as in Ann.Lee@Example.com to a******@example.com, and leaves out minors.

import { guest } from "./sdk/rowferry-guest.js";

// Called once for each table. Only the columns named here reach the guest.
export const api = guest((table) => {
  const { email = "email", age = "age", min_age: minAge = 18 } = table.config;
  table.edit(email);
  table.read(age);
  table.filter();

  return {
    // Called for each row. NULL is null, and throwing rejects the row.
    row(row) {
      if (row[age] !== null && row[age] < minAge) return null;
      if (row[email] !== null) {
        /** @type {string} */
        const address = row[email].replace(/[A-Z]+/g, (/** @type {string} */ letters) => letters.toLowerCase());
        const end = address.includes("@") ? address.indexOf("@") : address.length;
        const [first = "", ...rest] = address.slice(0, end);
        row[email] = first + "*".repeat(rest.length) + address.slice(end);
      }
      return row;
    },
  };
});
