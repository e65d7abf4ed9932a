package trust

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
)

// pageSize is ample for a schema, or for a certificate and its trust.
const pageSize = 16 << 10

// sqliteFile returns a database of two pages: the schema, and one table of blobs with a column id
// that numbers the rows. A nil blob is NULL. An SQLite library would double the size of the agent.
func sqliteFile(table string, columns []string, rows [][][]byte) []byte {
	const headerSize, tablePage = 100, 2
	file := make([]byte, 2*pageSize)
	copy(file, "SQLite format 3\x00")
	binary.BigEndian.PutUint16(file[16:], pageSize)
	copy(file[18:], []byte{1, 1, 0, 64, 32, 32}) // versions, reserved bytes and payload fractions, all fixed
	// The change counter, the number of pages, the schema's cookie and format, UTF-8, and the counter again.
	for offset, value := range map[int]uint32{24: 1, 28: 2, 40: 1, 44: 4, 56: 1, 92: 1} {
		binary.BigEndian.PutUint32(file[offset:], value)
	}
	text := func(s string) field { return field{13 + 2*len(s), []byte(s)} }
	statement := fmt.Sprintf("CREATE TABLE %s (id INTEGER PRIMARY KEY, %s)", table, strings.Join(columns, ", "))
	fillLeaf(file[:pageSize], headerSize, [][]field{{text("table"), text(table), text(table), {1, []byte{tablePage}}, text(statement)}})
	records := make([][]field, len(rows))
	for i, row := range rows {
		records[i] = make([]field, 1+len(row))
		for j, blob := range row {
			if blob != nil {
				records[i][1+j] = field{12 + 2*len(blob), blob}
			}
		}
	}
	fillLeaf(file[pageSize:], 0, records)
	return file
}

// field is a value of a record. Its zero value is NULL.
type field struct {
	serialType int
	data       []byte
}

// fillLeaf writes a table's leaf page, whose header is at start and whose cells grow down from its end.
func fillLeaf(page []byte, start int, records [][]field) {
	const tableLeaf, pointersAt = 0x0d, 8
	end := len(page)
	for i, record := range records {
		var types, values []byte
		for _, f := range record {
			types, values = append(types, varint(f.serialType)...), append(values, f.data...)
		}
		// The size of a record's header counts its own bytes.
		size := varint(len(types) + len(varint(len(types)+1)))
		cell := slices.Concat(varint(len(size)+len(types)+len(values)), varint(i+1), size, types, values)
		end -= len(cell)
		copy(page[end:], cell)
		binary.BigEndian.PutUint16(page[start+pointersAt+2*i:], uint16(end))
	}
	page[start] = tableLeaf
	binary.BigEndian.PutUint16(page[start+3:], uint16(len(records)))
	binary.BigEndian.PutUint16(page[start+5:], uint16(end))
}

// varint is big-endian, unlike that of encoding/binary.
func varint(n int) []byte {
	encoded := []byte{byte(n & 0x7f)}
	for n >>= 7; n > 0; n >>= 7 {
		encoded = slices.Insert(encoded, 0, byte(n|0x80))
	}
	return encoded
}
