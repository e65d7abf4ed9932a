package filecopy

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func stream(headers ...tar.Header) []byte {
	var b bytes.Buffer
	w := tar.NewWriter(&b)
	for _, h := range headers {
		if err := w.WriteHeader(&h); err != nil {
			panic(err)
		}
		_, _ = w.Write(make([]byte, h.Size))
	}
	w.Close()
	return b.Bytes()
}

var (
	top = tar.Header{Typeflag: tar.TypeDir, Name: ".", Mode: 0o7755}
	up  = tar.Header{Typeflag: tar.TypeSymlink, Name: "up", Linkname: ".."}

	// hostile streams, by a part of the error that they get.
	hostile = map[string][]byte{
		`"../outside": the name`: stream(top, tar.Header{Name: "../outside"}),
		`"/outside": the name`:   stream(top, tar.Header{Name: "/outside"}),
		`"outside": the name`:    stream(tar.Header{Name: "outside"}),
		`"up/outside": too many`: stream(top, up, tar.Header{Name: "up/outside"}),
		"cannot replace":         stream(top, up, tar.Header{Typeflag: tar.TypeDir, Name: "up"}),
		`"a": too many`:          stream(tar.Header{Typeflag: tar.TypeSymlink, Name: ".", Linkname: "."}, tar.Header{Name: "a"}),
		`"hard": only`:           stream(top, tar.Header{Typeflag: tar.TypeLink, Name: "hard", Linkname: "../outside"}),
		`"null": only`:           stream(top, tar.Header{Typeflag: tar.TypeChar, Name: "null", Devmajor: 1, Devminor: 3}),
		"too large":              stream(top, tar.Header{Name: "a", Size: 600, Mode: 0o6755}, tar.Header{Name: "b", Size: 600}),
		"more than 4 files":      stream(top, up, up, up, up),
		"unexpected EOF":         stream(top, tar.Header{Name: strings.Repeat("a", 20000)}),
		"read the stream: EOF":   nil,
	}
)

// unpack fails the test if anything but plain files appears, or anything outside the target changes.
func unpack(t *testing.T, data []byte) error {
	parent := t.TempDir()
	dir, err := os.Open(parent)
	if err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(parent+"/outside", []byte("kept"), 0o644); err != nil {
		t.Fatal(err)
	}
	defer dir.Close()
	outcome := Unpack(bytes.NewReader(data), Target{Dir: int(dir.Fd()), Name: "copy", Limit: &Amount{Files: 4, Bytes: 1000}})
	if err := filepath.Walk(parent, func(path string, info fs.FileInfo, err error) error {
		name := strings.TrimPrefix(path, parent)
		if err == nil && (info.Mode()&^(fs.ModePerm|fs.ModeDir|fs.ModeSymlink) != 0 || name != "" && name != "/outside" && !strings.HasPrefix(name+"/", "/copy/")) {
			t.Errorf("%q was made, with the mode %v", name, info.Mode())
		}
		return err
	}); err != nil {
		t.Error(err)
	}
	if got, err := os.ReadFile(parent + "/outside"); string(got) != "kept" {
		t.Errorf("the file outside holds %q (%v)", got, err)
	}
	return outcome
}

func TestHostileStreams(t *testing.T) {
	for want, data := range hostile {
		if err := unpack(t, data); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestACutStreamKeepsTheOldFile(t *testing.T) {
	parent := t.TempDir()
	dir, err := os.Open(parent)
	if err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(parent+"/file", []byte("kept"), 0o644); err != nil {
		t.Fatal(err)
	}
	defer dir.Close()
	err = Unpack(bytes.NewReader(stream(tar.Header{Name: ".", Size: 4096})[:1024]), Target{Dir: int(dir.Fd()), Name: "file"})
	got, _ := os.ReadFile(parent + "/file")
	if left, _ := os.ReadDir(parent); err == nil || string(got) != "kept" || len(left) != 1 {
		t.Errorf("got %v, %q and %v", err, got, left)
	}
}

func TestLinksThatLeadOut(t *testing.T) {
	for target, want := range map[string]bool{"x": false, "./../b/x": false, "..": false, "../..": true, "/x": true, "up/..": true} {
		if got := leadsOut("a/link", target); got != want {
			t.Errorf("%s: got %v", target, got)
		}
	}
}

func FuzzUnpack(f *testing.F) {
	for _, data := range hostile {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) { t.Log(unpack(t, data)) })
}
