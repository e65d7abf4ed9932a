package audit

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A run's directory holds keptFile, which is never rotated, and the last few segments.
const (
	keptFile = "kept.jsonl"
	segments = 4
	// stampFile, beside the runs, has the time at which they were last pruned.
	stampFile     = ".pruned"
	pruneInterval = time.Minute
	// leastRunSize is what a run counts as, for its directory and its files' last blocks.
	leastRunSize = 16 << 10
	smallRunSize = 256 << 10

	dirMode, fileMode = 0o750, 0o640
)

var (
	runName = regexp.MustCompile(`^\d{8}T\d{6}\.\d{6}Z-[\w.-]*$`)
	unusual = regexp.MustCompile(`[^\w.-]`)
)

func segmentName(n int) string { return fmt.Sprintf("log.%08d.jsonl", n) }

// runFiles are those of a run that is being written. kept is locked while it is.
type runFiles struct {
	config  Config
	dir     string
	kept    *os.File
	segment *os.File
	// number is the segment's, and size how much it holds.
	number  int
	size    int64
	pruning sync.WaitGroup
}

func createRun(c Config, id string) (*runFiles, error) {
	name := fmt.Sprintf("%s-%.32s", time.Now().UTC().Format("20060102T150405.000000Z"), unusual.ReplaceAllString(id, "_"))
	f := &runFiles{config: c, dir: filepath.Join(c.Dir, name)}
	err := os.MkdirAll(f.dir, dirMode)
	if err == nil {
		f.kept, err = f.create(keptFile)
	}
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.kept.Fd()), unix.LOCK_SH); err != nil {
		return nil, errors.Join(err, f.close())
	}
	if stamp, err := os.Stat(filepath.Join(c.Dir, stampFile)); err != nil || time.Since(stamp.ModTime()).Abs() > pruneInterval {
		f.pruning.Go(c.prune)
	}
	return f, nil
}

func (f *runFiles) create(name string) (*os.File, error) {
	return os.OpenFile(filepath.Join(f.dir, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL|os.O_APPEND, fileMode)
}

func (f *runFiles) write(line []byte, keep bool) (err error) {
	if keep {
		_, err = f.kept.Write(line)
		return err
	}
	room := int64(f.config.RunSize) / keptShare * (keptShare - 2) / segments
	if f.segment == nil || f.size+int64(len(line)) > room {
		if err := f.rotate(); err != nil {
			return err
		}
	}
	f.size += int64(len(line))
	_, err = f.segment.Write(line)
	return err
}

func (f *runFiles) rotate() (err error) {
	if f.segment != nil {
		f.segment.Close()
		f.config.prune()
	}
	f.number, f.size = f.number+1, 0
	_ = os.Remove(filepath.Join(f.dir, segmentName(f.number-segments))) // at first there is none
	f.segment, err = f.create(segmentName(f.number))
	return err
}

func (f *runFiles) close() error {
	f.pruning.Wait()
	if f.segment == nil {
		return f.kept.Close()
	}
	return errors.Join(f.segment.Close(), f.kept.Close())
}

// runDirs returns the directories of the runs, oldest first.
func runDirs(top string) ([]string, error) {
	entries, err := os.ReadDir(top)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var dirs []string
	for _, entry := range entries {
		if entry.IsDir() && runName.MatchString(entry.Name()) {
			dirs = append(dirs, filepath.Join(top, entry.Name()))
		}
	}
	return dirs, err
}

// prune gives half of the room to small runs and half to large ones, so that a few floods
// cannot push every other log out. Past that the oldest that have ended go, and a large
// one first loses only its segments. Other shims may be doing the same, so what has gone is no error.
func (c Config) prune() {
	_ = os.WriteFile(filepath.Join(c.Dir, stampFile), []byte("\n"), fileMode)
	dirs, _ := runDirs(c.Dir)
	used := map[bool]int64{}
	fits := func(dir string) bool {
		size := sizeOf(dir)
		large, starting := size > smallRunSize, size == 0
		if size = max(size, leastRunSize); used[large]+size > int64(c.TotalSize)/2 && !starting && !isLive(dir) {
			return false
		}
		used[large] += size
		return true
	}
	for _, dir := range slices.Backward(dirs) {
		if fits(dir) {
			continue
		}
		files, _ := os.ReadDir(dir)
		for _, file := range files {
			if file.Name() != keptFile {
				_ = os.Remove(filepath.Join(dir, file.Name()))
			}
		}
		if !fits(dir) {
			_ = os.RemoveAll(dir)
		}
	}
}

func sizeOf(dir string) (size int64) {
	files, _ := os.ReadDir(dir)
	for _, file := range files {
		if info, err := file.Info(); err == nil {
			size += info.Size()
		}
	}
	return size
}

func isLive(dir string) bool {
	kept, err := os.Open(filepath.Join(dir, keptFile))
	if err != nil {
		return false
	}
	defer kept.Close()
	return errors.Is(unix.Flock(int(kept.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK)
}
