package exportfs

import (
	"os"
	"testing"
)

// BenchmarkPolicy makes, finds and removes a file six directories down, with no rules, with patterns and protections, and with credentials hidden.
func BenchmarkPolicy(b *testing.B) {
	const deep = "node_modules/a/node_modules/b/lib/src"
	for _, name := range []string{"rw", "project", "app"} {
		b.Run(name, func(b *testing.B) {
			g := newGuest(b)
			top := map[string]uint64{"rw": g.rw, "project": g.project(), "app": g.screened()}[name]
			must(b, os.MkdirAll(g.path(name+"/"+deep), 0o755))
			dir := g.walk(top, deep)
			for b.Loop() {
				file, handle := g.create(dir, "index.js")
				g.expect(0, opRelease, file, u64(handle, 0, 0))
				g.walk(dir, "index.js")
				g.expect(0, opUnlink, dir, text("index.js"))
				_, _ = g.send(opForget, file, u64(2))
			}
		})
	}
}

// BenchmarkWrite writes a page to a file of a root, and to one of a volume, which is checked for other names.
func BenchmarkWrite(b *testing.B) {
	for _, name := range []string{"root", "volume"} {
		b.Run(name, func(b *testing.B) {
			g := newGuest(b)
			file, handle := g.create(map[string]uint64{"root": g.rw, "volume": g.volume(Options{})}[name], "new")
			for page := string(make([]byte, 4096)); b.Loop(); {
				g.write(file, handle, page)
			}
		})
	}
}
