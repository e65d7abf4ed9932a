package stylecheck

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// eachFile visits the repository's Go files, by their paths from its top.
func eachFile(t *testing.T, visit func(path string, files *token.FileSet, file *ast.File)) {
	t.Chdir("../..")
	files, count := token.NewFileSet(), 0
	err := filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != "." && (strings.ContainsAny(entry.Name()[:1], "._") || entry.Name() == "testdata"):
			return fs.SkipDir
		case filepath.Ext(path) != ".go":
			return nil
		}
		file, err := parser.ParseFile(files, path, nil, parser.ParseComments|parser.SkipObjectResolution)
		if count++; err == nil {
			visit(path, files, file)
		}
		return err
	})
	if err != nil || count < 100 {
		t.Fatalf("read %d files: %v", count, err)
	}
}

func TestNoStepRunsAfterAFailure(t *testing.T) {
	eachFile(t, func(_ string, files *token.FileSet, file *ast.File) {
		for _, step := range SequencedSteps(files, file) {
			t.Errorf("%s: %s runs even if an earlier argument has failed; return early, or say why in a comment that starts %q",
				files.Position(step.Pos()), text(step.Fun), IndependentMark)
		}
	})
}

// writeInPlace holds the starts of the paths whose files write no state.
var writeInPlace = []string{
	"guest-agent/", "integration/", "internal/disktest/", "runtime/share/sharetest/",
	// These fill a directory that is then renamed or removed.
	"launcher/worktree/create.go", "launcher/worktree/lfs.go", "launcher/worktree/snapshot.go", "launcher/worktree/submodules.go",
	"launcher/inside/commands/runc.go", // a bundle that runc reads next
	"runtime/audit/files.go",           // a stamp, of which only the time counts
	"runtime/bundle/bundle.go",         // a file that others have open, and lock
	"runtime/shim/guard.go",            // a temporary copy
}

func TestStateFilesAreWrittenAtomically(t *testing.T) {
	eachFile(t, func(path string, files *token.FileSet, file *ast.File) {
		if strings.HasSuffix(path, "_test.go") || slices.ContainsFunc(writeInPlace, func(start string) bool { return strings.HasPrefix(path, start) }) {
			return
		}
		for n := range ast.Preorder(file) {
			// An empty file cannot be cut short, and one of the kernel's is given no mode.
			if call, ok := n.(*ast.CallExpr); ok && strings.HasSuffix(text(call.Fun), "WriteFile") && len(call.Args) == 3 &&
				text(call.Args[1]) != "nil" && text(call.Args[2]) != "0" {
				t.Errorf("%s: a kill or a full disk would cut this file short; use atomicfile", files.Position(call.Pos()))
			}
		}
	})
}
