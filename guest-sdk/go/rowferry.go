// Package rowferry is for writing rowferry transforms and type mappers in Go.
package rowferry

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"strings"
	"unsafe"
)

// Value is what a column can be handled as. A string is any column in its text form, which is how
// decimals, UUIDs and JSON come. An int64 is also a date in days, or a time in microseconds.
type Value interface {
	string | int64 | float64 | bool | []byte
}

// Field describes a column. Type is portable, such as "int32" or "text(40)".
type Field struct {
	Name, Type      string
	Nullable        bool
	Native, Comment string
}

// Table is a table, and what the guest declares about it. Only the columns that it reads reach it.
type Table struct {
	Engine, Schema, Name string
	Key                  []string
	Fields               []Field

	config  string
	reads   []read
	writes  []write
	drops   []string
	filters bool
	fanOut  []string
	// The first mistake in a declaration.
	err error
}

type read struct {
	name   string
	asText bool
}

type write struct {
	name, portable   string
	nullable, asText bool
	// The read column that an unset value comes from, or -1.
	fallback int
}

// Guest handles one table, and may be replaced between batches. Either function may be nil.
type Guest struct {
	// Row is called for each row. An error rejects the row. What is printed goes to rowferry's log.
	Row func(row *Row) error
	// MapType gives the target type of a column, or "" to agree with the proposal.
	MapType func(field Field, targetEngine, proposal string) string
}

var declareGuest func(table *Table) (Guest, error)

// Register names the function that is called once for each table. Call it from init.
func Register(declare func(table *Table) (Guest, error)) { declareGuest = declare }

// Config reads the pipeline's config for this guest, as json.Unmarshal does.
func (t *Table) Config(into any) error {
	decoder := json.NewDecoder(strings.NewReader(t.config))
	decoder.DisallowUnknownFields()
	return decoder.Decode(into)
}

// Drop leaves a column out of the target.
func (t *Table) Drop(name string) { t.drops = append(t.drops, name) }

// Filter allows Row.Skip.
func (t *Table) Filter() { t.filters = true }

func (t *Table) fail(format string, values ...any) {
	if t.err == nil {
		t.err = fmt.Errorf(format, values...)
	}
}

func (t *Table) field(name string) Field {
	for _, field := range t.Fields {
		if field.Name == name {
			return field
		}
	}
	t.fail("there is no column `%s`", name)
	return Field{}
}

// Column is a declared column, to get and set values with.
type Column[T Value] struct{ read, write int }

// asText checks that T suits a type, and says whether values cross in their text form.
func asText[T Value](t *Table, name, portable string) bool {
	var suited string
	switch any(*new(T)).(type) {
	case string:
		return true
	case int64:
		suited = `^(bool|u?int(8|16|24|32)|int64|date|time|duration|datetime|instant)\b`
	case float64:
		suited = `^float`
	case bool:
		suited = `^bool`
	case []byte:
		suited = `^(bytes|binary|uuid)`
	}
	if !regexp.MustCompile(suited).MatchString(portable) {
		t.fail("column `%s` is %s, which cannot be handled as %T", name, portable, *new(T))
	}
	return false
}

// Read declares a column that the guest only reads.
func Read[T Value](t *Table, name string) Column[T] {
	t.reads = append(t.reads, read{name, asText[T](t, name, t.field(name).Type)})
	return Column[T]{read: len(t.reads) - 1, write: -1}
}

// Add declares a new column, or one that replaces the column of this name. It is NULL unless set.
func Add[T Value](t *Table, name, portable string) Column[T] {
	t.writes = append(t.writes, write{name, portable, true, asText[T](t, name, portable), -1})
	return Column[T]{read: -1, write: len(t.writes) - 1}
}

// Edit declares a column that keeps its type, and its value in rows that do not set one.
func Edit[T Value](t *Table, name string) Column[T] {
	field := t.field(name)
	column := Column[T]{read: Read[T](t, name).read, write: Add[T](t, name, field.Type).write}
	t.writes[column.write].nullable, t.writes[column.write].fallback = field.Nullable, column.read
	return column
}

// FanOut allows several Row.Emits for one row. The new column tells them apart, and joins the key.
func FanOut[T Value](t *Table, name, portable string) Column[T] {
	column := Add[T](t, name, portable)
	t.writes[column.write].nullable = false
	t.filters, t.fanOut = true, append(t.fanOut, name)
	return column
}

// Get returns the input's value, and false for NULL. Strings and bytes are valid for this batch only.
func (c Column[T]) Get(row *Row) (value T, ok bool) {
	if c.read < 0 {
		return value, false
	}
	bytes, ok := row.inputs[c.read].value(row.place)
	if !ok {
		return value, false
	}
	switch into := any(&value).(type) {
	case *string:
		*into = unsafe.String(unsafe.SliceData(bytes), len(bytes))
	case *[]byte:
		*into = bytes
	case *int64:
		*into = int64(binary.LittleEndian.Uint64(bytes))
	case *float64:
		*into = math.Float64frombits(binary.LittleEndian.Uint64(bytes))
	case *bool:
		*into = bytes[0] != 0
	}
	return value, true
}

// Set gives the output row a value.
func (c Column[T]) Set(row *Row, value T) {
	output := row.output(c.write).open(true)
	switch value := any(&value).(type) {
	case *string:
		output.data = append(output.data, *value...)
	case *[]byte:
		output.data = append(output.data, *value...)
	case *int64:
		output.data = binary.LittleEndian.AppendUint64(output.data, uint64(*value))
	case *float64:
		output.data = binary.LittleEndian.AppendUint64(output.data, math.Float64bits(*value))
	case *bool:
		output.data = append(output.data, make([]byte, 8)...)
		if *value {
			output.data[output.start] = 1
		}
	}
}

// SetNull gives the output row NULL.
func (c Column[T]) SetNull(row *Row) { row.output(c.write).open(false) }
