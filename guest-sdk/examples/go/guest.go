// Masks email addresses, as in Ann.Lee@Example.com to a******@example.com, and leaves out minors.
package main

import (
	"unicode/utf8"

	"rowferry"
)

func init() { rowferry.Register(declare) }

func main() {}

// Called once for each table. Only the columns named here reach the guest.
func declare(table *rowferry.Table) (rowferry.Guest, error) {
	config := struct {
		Email, Age string
		MinAge     int64 `json:"min_age"`
	}{"email", "age", 18}
	err := table.Config(&config)
	email, age := rowferry.Edit[string](table, config.Email), rowferry.Read[int64](table, config.Age)
	table.Filter()

	// Called for each row. Get gives false for NULL, and an error rejects the row.
	var masked []byte
	return rowferry.Guest{Row: func(row *rowferry.Row) error {
		if years, ok := age.Get(row); ok && years < config.MinAge {
			row.Skip()
		} else if address, ok := email.Get(row); ok {
			masked = mask(masked[:0], address)
			email.Set(row, string(masked))
		}
		return nil
	}}, err
}

func mask(masked []byte, address string) []byte {
	inName := true
	for place, letter := range address {
		inName = inName && letter != '@'
		if inName && place > 0 {
			letter = '*'
		} else if 'A' <= letter && letter <= 'Z' {
			letter += 'a' - 'A'
		}
		masked = utf8.AppendRune(masked, letter)
	}
	return masked
}
