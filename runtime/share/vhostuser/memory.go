package vhostuser

import (
	"errors"
	"fmt"
	"math"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// memory is the guest's RAM, mapped into this process.
type memory []region

type region struct {
	// guest and frontEnd are the region's address in the guest and in QEMU.
	guest, frontEnd uint64
	data            []byte
}

const regionBytes = 32

// mapMemory maps the regions of a SET_MEM_TABLE payload.
func mapMemory(payload []byte, files []*os.File) (memory, error) {
	if len(payload) < 8+len(files)*regionBytes || int(le.Uint32(payload)) != len(files) {
		return nil, errors.New("the memory table does not match its descriptors")
	}
	var m memory
	for i, f := range files {
		r, err := mapRegion(payload[8+i*regionBytes:], f)
		// QEMU before 8.2 also lists a frozen file that it maps copy-on-write. No buffer can be there.
		if errors.Is(err, unix.EPERM) {
			continue
		}
		if err != nil {
			m.unmap()
			return nil, fmt.Errorf("memory region %d: %w", i, err)
		}
		m = append(m, r)
	}
	return m, nil
}

func mapRegion(entry []byte, f *os.File) (region, error) {
	guest, size, frontEnd, offset := le.Uint64(entry), le.Uint64(entry[8:]), le.Uint64(entry[16:]), le.Uint64(entry[24:])
	info, err := f.Stat()
	if err != nil {
		return region{}, err
	}
	// Touching a mapping past the end of its file is fatal.
	if length := uint64(info.Size()); offset > length || size > length-offset || guest > math.MaxUint64-size {
		return region{}, errors.New("it is larger than its file")
	}
	data, err := unix.Mmap(int(f.Fd()), int64(offset), int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	return region{guest: guest, frontEnd: frontEnd, data: data}, os.NewSyscallError("mmap", err)
}

func (m memory) unmap() {
	for _, r := range m {
		_ = unix.Munmap(r.data) // cannot fail on a whole mapping
	}
}

// appendBuffer appends the pieces of a buffer, which may cross regions.
func (m memory) appendBuffer(pieces [][]byte, address uint64, length uint32) ([][]byte, error) {
	for remaining := uint64(length); remaining > 0; {
		piece := m.from(address, func(r region) uint64 { return r.guest })
		if len(piece) == 0 {
			return nil, fmt.Errorf("address %#x is outside guest memory", address)
		}
		n := min(uint64(len(piece)), remaining)
		pieces, address, remaining = append(pieces, piece[:n:n]), address+n, remaining-n
	}
	return pieces, nil
}

// ringPart returns one of a ring's three areas, given its address in QEMU.
func (m memory) ringPart(address uint64, length uint32) ([]byte, error) {
	part := m.from(address, func(r region) uint64 { return r.frontEnd })
	if uint64(len(part)) < uint64(length) {
		return nil, fmt.Errorf("the ring at %#x is outside guest memory", address)
	}
	// Its first word is read and written atomically.
	if uintptr(unsafe.Pointer(&part[0]))%4 != 0 {
		return nil, fmt.Errorf("the ring at %#x is misaligned", address)
	}
	return part[:length:length], nil
}

// from returns the rest of the region that holds address, or nil.
func (m memory) from(address uint64, start func(region) uint64) []byte {
	for _, r := range m {
		if address >= start(r) && address-start(r) < uint64(len(r.data)) {
			return r.data[address-start(r):]
		}
	}
	return nil
}
