package api

import (
	"encoding/binary"
	"io"
)

// Banks is how many files a guest's boot memory consists of.
const Banks = 5

// Greeting is what the host sends ahead of the yamux session. A guest that becomes
// a template gets one for that, and each of its copies gets another.
type Greeting struct {
	// Template has the guest tidy its memory, answer with a [Readiness], and wait to be greeted again.
	Template bool
	// CPUs is how many are to be online.
	CPUs uint32
	// Banks are the parts of the guest's memory that a [Readiness] is about.
	Banks [Banks]struct{ Start, End uint64 }
	// Seed starts the kernel's random numbers afresh.
	Seed [32]byte
}

// Readiness says that a guest can be saved.
type Readiness struct {
	// Reserved is set for each bank that the kernel has set aside for good, so that none
	// of it will ever be a device's buffer.
	Reserved [Banks]bool
}

// Send writes a message of the exchange ahead of the session.
func Send[T Greeting | Readiness](w io.Writer, message T) error {
	return binary.Write(w, binary.LittleEndian, message)
}

// Receive reads such a message, and no byte after it.
func Receive[T Greeting | Readiness](r io.Reader) (message T, err error) {
	err = binary.Read(r, binary.LittleEndian, &message)
	return message, err
}
