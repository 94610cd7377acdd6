// See ../README.md.
package main

import (
	"errors"
	"strings"

	"rowferry"
)

func init() { rowferry.Register(declare) }

func main() {}

func echo[T rowferry.Value](table *rowferry.Table, name string) func(*rowferry.Row) {
	column := rowferry.Edit[T](table, name)
	return func(row *rowferry.Row) {
		if value, ok := column.Get(row); ok {
			column.Set(row, value)
		}
	}
}

func declare(table *rowferry.Table) (rowferry.Guest, error) {
	var config struct{ Mode string }
	if err := table.Config(&config); err != nil || config.Mode == "split" {
		return split(table), err
	}
	var echoes []func(*rowferry.Row)
	for _, field := range table.Fields {
		typed := map[string]func(*rowferry.Table, string) func(*rowferry.Row){
			"bool": echo[bool], "int64": echo[int64], "date": echo[int64], "float64": echo[float64], "bytes": echo[[]byte],
		}[field.Type]
		if typed == nil {
			typed = echo[string]
		}
		echoes = append(echoes, typed(table, field.Name))
	}
	return rowferry.Guest{
		Row: func(row *rowferry.Row) error {
			for _, echo := range echoes {
				echo(row)
			}
			return nil
		},
		MapType: func(field rowferry.Field, _, _ string) string { return map[string]string{"n": "bigint"}[field.Name] },
	}, nil
}

func split(table *rowferry.Table) rowferry.Guest {
	tags, place := rowferry.Read[string](table, "tags"), rowferry.FanOut[int64](table, "place", "int32")
	word, note := rowferry.Add[string](table, "word", "text"), rowferry.Add[string](table, "note", "text")
	table.Drop("tags")
	return rowferry.Guest{Row: func(row *rowferry.Row) error {
		row.Skip()
		text, _ := tags.Get(row)
		for number, tag := range strings.Fields(text) {
			if tag == "bad" {
				return errors.New("a bad tag")
			}
			place.Set(row, int64(number))
			word.Set(row, tag)
			note.Set(row, table.Name+" "+row.Operation())
			row.Emit()
		}
		return nil
	}}
}
