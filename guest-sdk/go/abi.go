//go:build wasm

package rowferry

// The canonical ABI of guest.wit, by hand. Every record is a run of 32-bit words, and a string or a
// list is two of them: its address and its length.

import (
	"errors"
	"runtime/debug"
	"unsafe"
)

var (
	table *Table
	guest Guest
	// Keeps the host's arguments and our answer from the collector, until the answer has been read.
	pinned = map[uint32]unsafe.Pointer{}
)

func address[T any](items []T) uint32 {
	if len(items) == 0 {
		return 0
	}
	start := unsafe.Pointer(unsafe.SliceData(items))
	pinned[uint32(uintptr(start))] = start
	return uint32(uintptr(start))
}

func listAt[T any](start, length uint32) []T {
	if length == 0 {
		return nil
	}
	return unsafe.Slice((*T)(pinned[start]), length)
}

func stringAt(start, length uint32) string { return string(listAt[byte](start, length)) }

func list[T any](items []T) []uint32 { return []uint32{address(items), uint32(len(items))} }

func text(value string) []uint32 { return list([]byte(value)) }

func records[T any](items []T, words func(T) []uint32) []uint32 {
	var all []uint32
	for _, item := range items {
		all = append(all, words(item)...)
	}
	return []uint32{address(all), uint32(len(items))}
}

func flag(value bool) uint32 {
	if value {
		return 1
	}
	return 0
}

func join(parts ...[]uint32) (all []uint32) {
	for _, part := range parts {
		all = append(all, part...)
	}
	return all
}

// answer lays out a result, which starts with 0 for a value and 1 for an error.
func answer(err error, value ...[]uint32) uint32 {
	if err != nil {
		return address(join([]uint32{1}, text(err.Error())))
	}
	return address(join([]uint32{0}, join(value...)))
}

// The WASI adapter asks for its stack and its state while Go is still starting, and cannot allocate.
var (
	started   bool
	early     [2<<16/8 + 16]uint64
	earlyUsed uint32
)

func init() {
	started = true
	leave()
}

//go:wasmexport cabi_realloc
//go:nosplit
func realloc(old, oldSize, _, size uint32) uint32 {
	// Whole words keep any alignment, and one more keeps an empty list apart from others.
	words := size/8 + 1
	if !started {
		earlyUsed += words
		return uint32(uintptr(unsafe.Pointer(&early[earlyUsed-words])))
	}
	return allocate(old, oldSize, words)
}

func allocate(old, oldSize, words uint32) uint32 {
	start := address(make([]uint64, words))
	copy(listAt[byte](start, words*8), listAt[byte](old, oldSize))
	return start
}

//go:wasmimport wasi_snapshot_preview1 adapter_monotonic_clock_set_paused
func pauseClock(paused bool)

// Between calls, the host runs realloc, which may call no import. Go's collector would ask the time.
func leave() {
	debug.SetGCPercent(-1)
	pauseClock(true)
}

func enter() {
	pauseClock(false)
	debug.SetGCPercent(100)
}

func fieldOf(w [9]uint32) Field {
	return Field{stringAt(w[0], w[1]), stringAt(w[2], w[3]), w[4]&0xff != 0, stringAt(w[5], w[6]), stringAt(w[7], w[8])}
}

//go:wasmexport rowferry:guest/api@1.0.0#declare
func declare(engine, engineLen, schema, schemaLen, name, nameLen, key, keyLen, fields, fieldsLen, config, configLen uint32) uint32 {
	enter()
	defer leave()
	table = &Table{Engine: stringAt(engine, engineLen), Schema: stringAt(schema, schemaLen), Name: stringAt(name, nameLen)}
	table.config = stringAt(config, configLen)
	for _, w := range listAt[[2]uint32](key, keyLen) {
		table.Key = append(table.Key, stringAt(w[0], w[1]))
	}
	for _, w := range listAt[[9]uint32](fields, fieldsLen) {
		table.Fields = append(table.Fields, fieldOf(w))
	}
	err := errors.New("the guest did not call rowferry.Register from init")
	if declareGuest != nil {
		guest, err = declareGuest(table)
	}
	reads := records(table.reads, func(r read) []uint32 { return append(text(r.name), flag(r.asText)) })
	writes := records(table.writes, func(w write) []uint32 {
		return append(join(text(w.name), text(w.portable)), flag(w.nullable)|flag(w.asText)<<8)
	})
	return answer(errors.Join(table.err, err), reads, writes, records(table.drops, text), []uint32{flag(table.filters)}, records(table.fanOut, text))
}

//go:wasmexport rowferry:guest/api@1.0.0#transform
func transform(rows, operations, operationsLen, columns, columnsLen uint32) uint32 {
	enter()
	defer leave()
	var inputs []column
	for _, w := range listAt[[6]uint32](columns, columnsLen) {
		inputs = append(inputs, column{listAt[byte](w[0], w[1]), listAt[uint32](w[2], w[3]), listAt[byte](w[4], w[5])})
	}
	row, handle := newRow(table, inputs, listAt[byte](operations, operationsLen)), guest.Row
	if handle == nil {
		handle = func(*Row) error { return nil }
	}
	for row.place < int(rows) {
		row.visit(int(rows), handle)
	}
	written := records(row.outputs, func(b builder) []uint32 { return join(list(b.validity), list(b.offsets), list(b.data[:b.start])) })
	rejected := records(row.rejected, func(r rejection) []uint32 { return join([]uint32{r.row}, text(r.reason)) })
	return answer(nil, []uint32{1}, list(row.sources), written, rejected)
}

//go:wasmexport rowferry:guest/api@1.0.0#map-type
func mapType(w0, w1, w2, w3, w4, w5, w6, w7, w8, engine, engineLen, proposal, proposalLen uint32) uint32 {
	enter()
	defer leave()
	chosen := ""
	if guest.MapType != nil {
		chosen = guest.MapType(fieldOf([9]uint32{w0, w1, w2, w3, w4, w5, w6, w7, w8}), stringAt(engine, engineLen), stringAt(proposal, proposalLen))
	}
	return answer(nil, []uint32{flag(chosen != "")}, text(chosen))
}

// Only this, which follows each batch, frees memory: the other calls are few and small.
//
//go:wasmexport cabi_post_rowferry:guest/api@1.0.0#transform
func afterTransform(uint32) { clear(pinned) }
