"""Masks email addresses, as in Ann.Lee@Example.com to a******@example.com, and leaves out minors."""

from rowferry_guest import Guest, Row, Table

LOWER = str.maketrans("ABCDEFGHIJKLMNOPQRSTUVWXYZ", "abcdefghijklmnopqrstuvwxyz")


class Email(Guest):
    # Called once for each table. Only the columns named here reach the guest.
    def __init__(self, table: Table) -> None:
        self.email = table.config.get("email", "email")
        self.age = table.config.get("age", "age")
        self.min_age = table.config.get("min_age", 18)
        table.edit(self.email)
        table.read(self.age)
        table.filter()

    # Called for each row. NULL is None, and `raise Reject("why")` rejects the row.
    def row(self, row: Row) -> Row | None:
        if row[self.age] is not None and row[self.age] < self.min_age:
            return None
        if row[self.email] is not None:
            name, at, domain = row[self.email].translate(LOWER).partition("@")
            row[self.email] = name[:1] + "*" * (len(name) - 1) + at + domain
        return row
