package gitstore

import (
	"fmt"
	"strings"
	"testing"

	"github.com/agentvm/agentvm/runtime/share/gitstore/gittest"
)

const (
	emptyTreeHex = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
	people       = "author A <a> 1 +0000\ncommitter B <b>c> 2 +0000\n"
)

func treeOf(entries ...string) (text string) {
	for _, entry := range entries {
		text += entry + "\x00" + string(idOf(emptyTreeHex))
	}
	return text
}

// oddTrees and oddCommits are true for those that are read.
var oddTrees = map[string]bool{
	treeOf("100664 a", "100744 b", "100655 c", "040000 d", "120777 e", "160000 f"): true,
	treeOf("100644 a.b", "40000 a", "100644 a0", "100644 b c"):                     true,

	treeOf("100644 a", "100644 a.b", "40000 a"): false,
	treeOf("100644 a", "100755 a"):              false,
	treeOf("100644 b", "100644 a"):              false,
	treeOf("40000 a", "100644 a.b"):             false,
	treeOf("100644 .vscode/tasks.json"):         false,
	treeOf("40000 .."):                          false,
	treeOf("40000 ."):                           false,
	treeOf("40000 "):                            false,
	treeOf("644 a"):                             false,
	treeOf("+100644 a"):                         false,
	treeOf("1100644 a"):                         false,
	treeOf("40000000100644 a"):                  false,
	treeOf("100644 a") + "1":                    false,
	treeOf("100644 a")[:20]:                     false,
}

var oddCommits = map[string]bool{
	"tree " + emptyTreeHex + "\nauthor A <a> 1 +0000\ncommitter B <b> 2 +0000\ngpgsig a\n parent b\n \n\n\nsubject\n\nparent c\n": true,
	"tree " + strings.ToUpper(emptyTreeHex) + "\nauthor A <a> 1 +0000\ncommitter B <b> 2 +0000\n":                                 true,

	"tree " + emptyTreeHex + "\ntree " + emptyTreeHex + "\n" + people:        false,
	"tree " + emptyTreeHex + "\n" + people + "parent " + emptyTreeHex:        false,
	"tree " + emptyTreeHex + "\nparent " + emptyTreeHex + " \n" + people:     false,
	"tree " + emptyTreeHex + "\nparent " + emptyTreeHex + "\n":               false,
	"tree " + emptyTreeHex + "\r\n" + people:                                 false,
	"tree " + emptyTreeHex + emptyTreeHex[:24] + "\n" + people:               false,
	"parent " + emptyTreeHex + "\n" + "tree " + emptyTreeHex + "\n" + people: false,
}

func TestOddObjectsGetGitsReadingOrAnError(t *testing.T) {
	for _, git := range gittest.All(t)[:2] {
		dir := git.Init(t)
		objects := OpenObjects(disk{}, dir+"/.git", SHA1Size)
		for kind, texts := range map[string]map[string]bool{"tree": oddTrees, "commit": oddCommits} {
			for text, isRead := range texts {
				id := git.Input(t, dir, text, "hash-object", "-w", "--literally", "--stdin", "-t", kind)
				got, err := describe(objects, idOf(id), kind)
				if (err == nil) != isRead {
					t.Errorf("%q gives %q, %v", text, got, err)
				} else if isRead && got != git.Run(t, dir, showArgs(kind, id)...) {
					t.Errorf("%q is read as %q", text, got)
				}
			}
		}
	}
}

func TestATagLeadsOnlyToTheTypeThatItStates(t *testing.T) {
	git := gittest.All(t)[0]
	dir := git.Init(t)
	objects := OpenObjects(disk{}, dir+"/.git", SHA1Size)
	for rest, isRead := range map[string]bool{
		"type tree\ntag a\n":                            true,
		"type blob\ntag a\n":                            false,
		"type tree\n":                                   false,
		"type tree\ntag a\nobject " + emptyTreeHex:      false,
		"object " + emptyTreeHex + "\ntype tree\ntag a": false,
	} {
		id := git.Input(t, dir, "object "+emptyTreeHex+"\n"+rest, "hash-object", "-w", "--literally", "--stdin", "-t", "tag")
		if _, kind, err := objects.Peel(idOf(id)); (err == nil && kind == TreeType) != isRead {
			t.Errorf("%q leads to a %s, %v", rest, kind, err)
		}
	}
}

func FuzzTree(f *testing.F) {
	for text := range oddTrees {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		entries, _ := parseTree(data, SHA1Size)
		seen := map[string]bool{"": true, ".": true, "..": true}
		for _, e := range entries {
			if seen[e.Name] || strings.ContainsAny(e.Name, "/\x00") || !strings.Contains(string(data), " "+e.Name+"\x00"+string(e.ID)) {
				t.Errorf("it has %q", e.Name)
			}
			seen[e.Name] = true
		}
	})
}

func FuzzCommitAndTag(f *testing.F) {
	for text := range oddCommits {
		f.Add(text)
	}
	f.Add("object " + emptyTreeHex + "\ntype tree\ntag a\n")
	f.Fuzz(func(t *testing.T, text string) {
		start := ""
		if id, kind, err := parseTag([]byte(text), SHA1Size); err == nil {
			start = fmt.Sprintf("object %s\ntype %s\n", id, kind)
		} else if commit, err := parseCommit([]byte(text), SHA1Size); err == nil {
			start = fmt.Sprintf("tree %s\n", commit.Tree)
			for _, parent := range commit.Parents {
				start += fmt.Sprintf("parent %s\n", parent)
			}
			if strings.HasPrefix(text[len(start):], "parent ") {
				t.Error("a parent is left out")
			}
		}
		if !strings.EqualFold(text[:len(start)], start) {
			t.Errorf("it is read as %q", start)
		}
	})
}
