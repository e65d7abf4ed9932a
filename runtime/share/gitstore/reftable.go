package gitstore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"strings"
)

// Table is one file of a stack of reftables.
type Table struct {
	// Refs has the zero Ref for a ref that the table deletes.
	Refs map[string]Ref
	// Logs are sorted by ref, with the newest entry first. Deletions of entries are left out.
	Logs []Log
}

// Log is an entry of a reflog.
type Log struct {
	Ref      string
	Old, New ID
	Message  string
}

// The types of blocks.
const refBlock, objectBlock, logBlock, indexBlock = 'r', 'o', 'g', 'i'

var errMalformedTable = errors.New("the reftable is malformed")

// ReadTable reads a reftable of version 1 or 2 from start to end. Git seeks in one by the footer, the indexes and
// the restart points, so ReadTable refuses a file in which any of those differs from what it has read.
func ReadTable(file *io.SectionReader) (Table, error) {
	work := budget(2 * maxRefsFile)
	return readTable(file, &work, true)
}

// tableReader holds a reftable's bytes without the footer.
type tableReader struct {
	data                            []byte
	headerSize, blockSize, hashSize int
	// offset is that of the next block.
	offset int
	work   *budget
	table  Table
}

// tableFooter has the offsets of a table's sections. One that is absent, or the first, has 0.
type tableFooter struct{ RefIndex, Objects, ObjectIndex, Logs, LogIndex uint64 }

func readTable(file *io.SectionReader, work *budget, withLogs bool) (Table, error) {
	data, err := readAll(file, min(maxRefsFile, int64(*work)))
	if err != nil {
		return Table{}, err
	}
	*work -= budget(len(data))
	t := &tableReader{data: data, work: work, table: Table{Refs: map[string]Ref{}}}
	footer, err := t.readFrame()
	if err != nil {
		return Table{}, err
	}
	if err := t.section(refBlock, 0, footer.RefIndex, t.ref); err != nil {
		return Table{}, err
	} else if !withLogs {
		return t.table, nil
	}
	const idLengthBits = 5
	if err := t.section(objectBlock, footer.Objects>>idLengthBits, footer.ObjectIndex, skipObject); err != nil {
		return Table{}, err
	}
	if err := t.section(logBlock, footer.Logs, footer.LogIndex, t.log); err != nil {
		return Table{}, err
	}
	if max(t.offset, t.headerSize) != len(t.data) {
		return Table{}, errMalformedTable
	}
	return t.table, nil
}

// readFrame reads the header and the footer, which repeats it.
func (t *tableReader) readFrame() (footer tableFooter, err error) {
	switch start := string(t.data[:min(len(t.data), 28)]); {
	case strings.HasPrefix(start, "REFT\x01"):
		t.headerSize, t.hashSize = 24, SHA1Size
	case strings.HasPrefix(start, "REFT\x02") && strings.HasSuffix(start, "sha1"):
		t.headerSize, t.hashSize = 28, SHA1Size
	case strings.HasPrefix(start, "REFT\x02") && strings.HasSuffix(start, "s256"):
		t.headerSize, t.hashSize = 28, SHA256Size
	default:
		return footer, errors.New("the file is not a reftable of version 1 or 2")
	}
	end := len(t.data) - t.headerSize - binary.Size(footer) - crc32.Size
	if end < t.headerSize {
		return footer, errMalformedTable
	}
	body, crc := t.data[end:len(t.data)-crc32.Size], t.data[len(t.data)-crc32.Size:]
	if !bytes.HasPrefix(body, t.data[:t.headerSize]) || crc32.ChecksumIEEE(body) != binary.BigEndian.Uint32(crc) {
		return footer, errMalformedTable
	}
	t.data, t.blockSize = t.data[:end:end], uint24(t.data[5:])
	_, err = binary.Decode(body[t.headerSize:], binary.BigEndian, &footer)
	return footer, err
}

// blockRef is what an index has for a block.
type blockRef struct {
	lastKey string
	offset  uint64
}

// section reads the blocks of a type, and then each level of their index. start and index are the footer's claims.
func (t *tableReader) section(kind byte, start, index uint64, visit recordVisitor) error {
	var level []blockRef
	for lastKey := ""; t.nextKind() == kind; {
		block, err := t.readBlock(lastKey, visit)
		if err != nil {
			return err
		}
		level, lastKey = append(level, block), block.lastKey
	}
	if len(level) == 0 && start != 0 || len(level) > 0 && start != level[0].offset {
		return errMalformedTable
	}
	var top uint64
	for len(level) > 0 && t.nextKind() == indexBlock {
		var err error
		if level, err = t.indexLevel(level); err != nil {
			return err
		}
		top = level[0].offset
	}
	if top != index {
		return errMalformedTable
	}
	return nil
}

// indexLevel reads the index blocks that list exactly some other blocks.
func (t *tableReader) indexLevel(listed []blockRef) (level []blockRef, err error) {
	for len(listed) > 0 {
		if t.nextKind() != indexBlock {
			return nil, errMalformedTable
		}
		block, err := t.readBlock("", func(key string, extra uint8, value *cursor) error {
			if len(listed) == 0 || extra != 0 || listed[0] != (blockRef{key, uint64(value.number())}) {
				return errors.New("the reftable's index does not match its blocks")
			}
			listed = listed[1:]
			return nil
		})
		if err != nil {
			return nil, err
		}
		level = append(level, block)
	}
	return level, nil
}

func (t *tableReader) ref(name string, valueType uint8, value *cursor) error {
	const deletion, plain, peeled, symbolic = 0, 1, 2, 3
	var ref Ref
	value.number() // the update index, which does not decide between tables
	switch valueType {
	case deletion:
	case plain:
		ref.ID = ID(value.take(t.hashSize))
	case peeled:
		ref.ID, ref.Peeled = ID(value.take(t.hashSize)), ID(value.take(t.hashSize))
	case symbolic:
		ref.Target = string(value.take(value.number()))
	default:
		return errMalformedTable
	}
	if !IsRefName(name) || valueType == symbolic && !IsRefName(ref.Target) {
		return fmt.Errorf("the ref %.100q has a malformed name or target", name)
	} else if len(t.table.Refs) == maxRefs {
		return tooMany("refs", maxRefs)
	}
	t.table.Refs[name] = ref
	return nil
}

// skipObject passes over the blocks that are said to have an object's refs. Git's commands do not use those.
func skipObject(_ string, extra uint8, value *cursor) error {
	count := int(extra)
	if count == 0 {
		count = value.number()
	}
	for ; count > 0 && !value.failed; count-- {
		value.number()
	}
	return nil
}

func (t *tableReader) log(key string, valueType uint8, value *cursor) error {
	const deletion, update, indexSize, zoneSize = 0, 1, 8, 2
	name, index, _ := strings.Cut(key, "\x00")
	switch {
	case !IsRefName(name) || len(index) != indexSize || !slices.Contains([]uint8{deletion, update}, valueType):
		return errMalformedTable
	case valueType == deletion:
		return nil
	case len(t.table.Logs) == maxRefs:
		return tooMany("log entries", maxRefs)
	}
	log := Log{Ref: name, Old: ID(value.take(t.hashSize)), New: ID(value.take(t.hashSize))}
	value.take(value.number()) // the name
	value.take(value.number()) // the address
	value.number()             // the time
	value.take(zoneSize)
	log.Message = string(value.take(value.number()))
	t.table.Logs = append(t.table.Logs, log)
	return nil
}
