package stylecheck

import (
	"go/parser"
	"go/token"
	"testing"
)

func TestSequencedSteps(t *testing.T) {
	for body, want := range map[string]int{
		`return errors.Join(write(tmp), os.Rename(tmp, path))`:                        1,
		`data, err := read(); return errors.Join(err, write(data), sync())`:           2,
		`return cmp.Or(write(), rename())`:                                            1,
		`if err := cmp.Or(write(), rename()); err != nil { return err }`:              1,
		`must(t, errors.Join(os.Chdir(dir), os.RemoveAll(".")))`:                      1,
		`for range a { data, err := read(); err = errors.Join(err, write(data)) }`:    1,
		`for range a { err = errors.Join(err, mkdir(), write()) }`:                    2,
		`if err != nil || b { return errors.Join(err, publish()) }`:                   1,
		`if other != nil { return errors.Join(err, publish()) }`:                      1,
		`if err != nil { return errors.Join(err, restore(), removeBackup()) }`:        2,
		`return errors.Join(write(), f.Close(), checkName(n), explain(err), lateErr)`: 0,
		`if err != nil { return errors.Join(fmt.Errorf("x: %w", err), rollBack()) }`:  0,
		`defer func() { err = errors.Join(err, cleanUp()) }()`:                        0,
		`for _, f := range files { err = errors.Join(err, os.Remove(f)) }`:            0,
		`return errors.Join(a(), b()) // independent: a reason`:                       0,
		`name = cmp.Or(first(), second())`:                                            0,
	} {
		files := token.NewFileSet()
		file, err := parser.ParseFile(files, "", "package p\nfunc f() error {\n"+body+"\n}", parser.ParseComments)
		if err != nil {
			t.Fatal(err)
		}
		if got := SequencedSteps(files, file); len(got) != want {
			t.Errorf("%s: got %d steps, want %d", body, len(got), want)
		}
	}
}
