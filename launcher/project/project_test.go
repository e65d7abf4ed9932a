package project

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/agentvm/agentvm/policy"
)

func TestNamesAreHostNamesAndDiffer(t *testing.T) {
	random, valid, seen := rand.New(rand.NewPCG(1, 2)), regexp.MustCompile(`^[a-z0-9]+(-[a-z0-9]+)+$`), map[string]Identity{}
	word := func() (s string) {
		for range random.IntN(30) {
			s += string([]rune("aZ9 ._-é\n$")[random.IntN(10)])
		}
		return s
	}
	for range 2000 {
		id := Identity{"/" + word(), word(), policy.Untrusted + policy.Tier(random.IntN(3)), policy.Environment(policy.EnvironmentNames[random.IntN(5)])}
		if other, ok := seen[id.Name()]; !valid.MatchString(id.Name()) || len(id.Name()) > 63 || ok && other != id {
			t.Fatalf("%+v is named %q", id, id.Name())
		}
		seen[id.Name()] = id
	}
}

// A home is found by this name and this record, in every later release.
func TestTheFirstFormatOpens(t *testing.T) {
	s, id := Store{State: t.TempDir(), Data: "/data"}, Identity{Project: "/src/My App", Tier: policy.Owner, Environment: policy.InSandbox}
	sum := sha256.Sum256(fmt.Appendf(nil, `%d "/src/My App" "" owner sandbox`, os.Getuid()))
	name := fmt.Sprintf("my-app-%x", sum[:5])
	if got := s.Home(id); got != "/data/homes/v1/"+name {
		t.Errorf("the home is %s", got)
	}
	for text, want := range map[string]string{
		`{"version": 1, "project": "/src/My App", "tier": "owner", "environment": "sandbox", "agent": "claude", "used": "2027-01-02T03:04:05Z"}`: "",
		`{"version": 2, "project": 1}`: "newer agentvm",
		`{"version": 1, "proj`:         "damaged",
	} {
		path := filepath.Join(s.State, "sandboxes", name+".json")
		must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		must(t, os.WriteFile(path, []byte(text), 0o600))
		if r, err := s.Load(id); want == "" && (err != nil || r.Agent != "claude") || want != "" && !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %+v, %v", text, r, err)
		}
	}
}

func TestNamed(t *testing.T) {
	var records []Record
	for _, dir := range []string{"/a/app", "/b/app", "/a/site"} {
		records = append(records, Record{Identity: Identity{Project: dir, Tier: policy.Owner, Environment: policy.InSandbox}})
	}
	for name, want := range map[string]string{"site": "/a/site", records[1].Name(): "/b/app", "app": "could be", "sit": "no sandbox"} {
		if r, err := Named(records, name); !strings.Contains(fmt.Sprint(r.Project, err), want) {
			t.Errorf("%s: got %s, %v, want %s", name, r.Project, err, want)
		}
	}
}

func TestRemoveTreeFollowsNoLink(t *testing.T) {
	outside, dir := t.TempDir(), t.TempDir()
	must(t, os.Chmod(outside, 0o555))
	must(t, os.Symlink(outside, dir+"/link"))
	must(t, os.MkdirAll(dir+"/a/b", 0o755))
	must(t, os.Chmod(dir+"/a", 0))
	must(t, RemoveTree(dir))
	_, gone := os.Stat(dir)
	if info, err := os.Stat(outside); gone == nil || err != nil || info.Mode().Perm() != 0o555 {
		t.Errorf("the tree: %v; outside it: %v, %v", gone, info, err)
	}
}
