package rowferry

import (
	"fmt"
	"regexp"
)

// column holds the ABI's buffers. Numbers have no offsets, and take eight bytes each.
type column struct {
	validity []byte
	offsets  []uint32
	data     []byte
}

func (c *column) value(row int) ([]byte, bool) {
	if len(c.validity) > 0 && c.validity[row/8]>>(row%8)&1 == 0 {
		return nil, false
	}
	if len(c.offsets) == 0 {
		return c.data[row*8 : row*8+8], true
	}
	return c.data[c.offsets[row]:c.offsets[row+1]:c.offsets[row+1]], true
}

// builder is a written column. Its last value stays open, to be replaced, until the row ends.
type builder struct {
	column
	fallback   int
	start      int
	set, valid bool
}

func (b *builder) open(valid bool) *builder {
	b.data, b.set, b.valid = b.data[:b.start], true, valid
	return b
}

func (b *builder) endRow(row int) {
	if row%8 == 0 {
		b.validity = append(b.validity, 0)
	}
	if b.valid {
		b.validity[row/8] |= 1 << (row % 8)
	}
	if b.offsets != nil {
		b.offsets = append(b.offsets, uint32(len(b.data)))
	} else if !b.valid {
		b.data = append(b.data, make([]byte, 8)...)
	}
	b.start, b.set = len(b.data), false
}

type rejection struct {
	row    uint32
	reason string
}

// Row is one input row, and the output row that is being made from it.
type Row struct {
	inputs     []column
	operations []byte
	outputs    []builder
	sources    []uint32
	rejected   []rejection
	place      int
	decided    bool
}

// Operation is "copy", "insert", "update" or "delete".
func (r *Row) Operation() string {
	if len(r.operations) == 0 {
		return "copy"
	}
	return [...]string{"copy", "insert", "update", "delete"}[r.operations[r.place]]
}

// Skip gives no output row, or no more. It needs Table.Filter.
func (r *Row) Skip() { r.decided = true }

// Emit ends an output row and starts another. A row that neither skips nor emits is emitted once.
func (r *Row) Emit() {
	for place := range r.outputs {
		output := &r.outputs[place]
		if !output.set {
			output.open(false)
			if output.fallback >= 0 {
				value, valid := r.inputs[output.fallback].value(r.place)
				output.data, output.valid = append(output.data, value...), valid
			}
		}
		output.endRow(len(r.sources))
	}
	r.sources, r.decided = append(r.sources, uint32(r.place)), true
}

func (r *Row) output(place int) *builder {
	if place < 0 {
		panic("this column was declared with Read; use Edit to set it")
	}
	return &r.outputs[place]
}

var isBytes = regexp.MustCompile(`^(bytes|binary|uuid)`)

func newRow(t *Table, inputs []column, operations []byte) *Row {
	row := &Row{inputs: inputs, operations: operations, outputs: make([]builder, len(t.writes))}
	for place, write := range t.writes {
		row.outputs[place].fallback = write.fallback
		if write.asText || isBytes.MatchString(write.portable) {
			row.outputs[place].offsets = []uint32{0}
		}
	}
	return row
}

// visit handles rows from r.place on, until the end or a panic, which rejects its row.
func (r *Row) visit(rows int, handle func(*Row) error) {
	defer func() {
		if cause := recover(); cause != nil {
			r.rejected = append(r.rejected, rejection{uint32(r.place), fmt.Sprint("panic: ", cause)})
			r.place++
		}
	}()
	for ; r.place < rows; r.place++ {
		r.decided = false
		for place := range r.outputs {
			r.outputs[place].set = false
		}
		if err := handle(r); err != nil {
			r.rejected = append(r.rejected, rejection{uint32(r.place), err.Error()})
		} else if !r.decided {
			r.Emit()
		}
	}
}
