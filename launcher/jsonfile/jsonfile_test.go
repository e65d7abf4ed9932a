package jsonfile

import (
	"os"
	"strings"
	"syscall"
	"testing"
)

func fileWith(t *testing.T, text string) File {
	t.Helper()
	f := File{Dir: t.TempDir(), Name: "state.json"}
	if err := os.WriteFile(f.String(), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return f
}

func edit(t *testing.T, f File) os.FileInfo {
	t.Helper()
	if err := f.Edit(func(o *Object) { Set(o, "added", true) }); err != nil {
		t.Fatal(err)
	}
	info, err := os.Stat(f.String())
	if err != nil {
		t.Fatal(err)
	}
	return info
}

// Indenting would multiply the size of what a sandbox has written by its depth.
func TestAnEditDoesNotInflateAFile(t *testing.T) {
	text := `{"a":` + strings.Repeat("[", 1000) + strings.Repeat("0,", 1000) + "0" + strings.Repeat("]", 1000) + "}"
	if size := edit(t, fileWith(t, text)).Size(); size > int64(len(text))+100 {
		t.Errorf("%d bytes became %d", len(text), size)
	}
}

func TestStringsAreBounded(t *testing.T) {
	o, err := fileWith(t, `{"a":[`+strings.Repeat(`"x",`, 100_000)+`"x"]}`).Read()
	if err != nil {
		t.Fatal(err)
	}
	if got := o.Strings("a"); len(got) > 10_000 || got[0] != "x" || len(o.Strings("missing")) > 0 {
		t.Errorf("got %d", len(got))
	}
}

// Under sudo, the user must still be able to read the agent's login after a refresh.
func TestAnEditKeepsTheOwner(t *testing.T) {
	f, owner := fileWith(t, "{}"), os.Getuid()
	if os.Chown(f.String(), 1234, 1234) == nil {
		owner = 1234
	}
	if stat, ok := edit(t, f).Sys().(*syscall.Stat_t); !ok || int(stat.Uid) != owner {
		t.Errorf("got %+v, want the owner %d", stat, owner)
	}
}
