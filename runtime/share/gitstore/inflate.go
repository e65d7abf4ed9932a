package gitstore

import (
	"bufio"
	"compress/zlib"
	"errors"
	"io"
	"sync"
)

// inflater reads a file from any offset, and unpacks the zlib streams in it. It consumes no byte past a stream's end.
type inflater struct {
	*bufio.Reader
	source  meteredReader
	stream  io.ReadCloser
	scratch []byte
}

// meteredReader charges for the bytes that it reads, since a stream can be long and unpack to nothing.
type meteredReader struct {
	file   *io.SectionReader
	offset int64
	work   *budget
}

func (m *meteredReader) Read(p []byte) (int, error) {
	n, err := m.file.ReadAt(p, m.offset)
	m.offset += int64(n)
	if err := m.work.spend(int64(n)); err != nil {
		return 0, err
	}
	return n, err
}

var inflaters = sync.Pool{New: func() any {
	return &inflater{Reader: bufio.NewReaderSize(nil, 1024), scratch: make([]byte, 32<<10)}
}}

func newInflater(file *io.SectionReader, offset int64, work *budget) *inflater {
	z := inflaters.Get().(*inflater)
	z.source = meteredReader{file, offset, work}
	z.Reset(&z.source)
	return z
}

func (z *inflater) release() {
	z.source = meteredReader{}
	inflaters.Put(z)
}

// offset is that of the next byte to be consumed.
func (z *inflater) offset() int64 { return z.source.offset - int64(z.Buffered()) }

// begin starts on the stream at the current offset.
func (z *inflater) begin() error {
	const hasDictionary = 0x20 // Go accepts an empty dictionary, and git does not
	header, err := z.Peek(2)
	switch {
	case err != nil:
		return err
	case header[1]&hasDictionary != 0:
		return zlib.ErrDictionary
	case z.stream == nil:
		z.stream, err = zlib.NewReader(z.Reader)
		return err
	}
	return z.stream.(zlib.Resetter).Reset(z.Reader, nil)
}

var errWrongSize = errors.New("compressed data does not have its stated size")

// copyRest copies the rest of the stream, which must have exactly that size.
func (z *inflater) copyRest(w io.Writer, size int64) error {
	if err := z.source.work.spend(size); err != nil {
		return err
	}
	n, err := io.CopyBuffer(w, io.LimitReader(z.stream, size+1), z.scratch)
	if err == nil && n != size {
		return errWrongSize
	}
	return err
}

// readRest returns the rest of the stream, which must have exactly that size.
func (z *inflater) readRest(size, limit int64) ([]byte, error) {
	const maxRatio = 1032 // of deflate
	if size > limit {
		return nil, tooLarge("an object", limit)
	} else if size/maxRatio > z.source.file.Size() {
		return nil, errWrongSize
	}
	data := appender(make([]byte, 0, size))
	err := z.copyRest(&data, size)
	return data, err
}

// appender is a writer that, unlike bytes.Buffer, allocates no room to spare.
type appender []byte

func (a *appender) Write(p []byte) (int, error) {
	*a = append(*a, p...)
	return len(p), nil
}
