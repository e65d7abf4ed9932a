package project

import (
	"errors"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/agentvm/agentvm/internal/disktest"
	"github.com/agentvm/agentvm/internal/statefile"
	"github.com/agentvm/agentvm/policy"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func saved(t *testing.T, s Store, project string) Record {
	r := Record{Version: version, Identity: Identity{Project: project, Tier: policy.Owner, Environment: policy.InSandbox}, Agent: "claude"}
	must(t, s.Save(r))
	must(t, s.SaveBases(project, []string{"first"}))
	return r
}

func TestADamagedRecordHidesNoOtherAndIsReplaced(t *testing.T) {
	s := Store{State: t.TempDir()}
	r, other := saved(t, s, "/a"), saved(t, s, "/b")
	path := s.recordPath(r.Name())
	text, err := os.ReadFile(path)
	must(t, err)
	damages := disktest.Damaged(text)
	damages["only a version"] = []byte(`{"version": 1}`)
	for name, damaged := range damages {
		must(t, os.WriteFile(path, damaged, 0o600))
		records, unread := s.List()
		if len(records) != 1 || records[0].Identity != other.Identity || len(unread) != 1 || !strings.Contains(unread[r.Name()].Error(), path) {
			t.Errorf("%s: got %v and %v", name, records, unread)
		}
		fresh, err := s.Load(r.Identity)
		if !errors.Is(err, statefile.ErrDamaged) {
			t.Errorf("%s: got %v", name, err)
		}
		must(t, s.Save(fresh))
		if records, unread := s.List(); len(records) != 2 || len(unread) > 0 {
			t.Errorf("%s: then got %v and %v", name, records, unread)
		}
	}
}

func TestDamagedBasesApproveNothing(t *testing.T) {
	s := Store{State: t.TempDir()}
	saved(t, s, "/a")
	text, err := os.ReadFile(s.basesPath("/a"))
	must(t, err)
	damages := disktest.Damaged(text)
	damages["half readable"] = []byte(`{"version": 1, "images": ["first", 2]}`)
	damages["newer"] = []byte(`{"version": 2, "images": ["first"]}`)
	for name, damaged := range damages {
		must(t, os.WriteFile(s.basesPath("/a"), damaged, 0o600))
		if images, err := s.Bases("/a"); len(images) > 0 || err == nil || errors.Is(err, statefile.ErrDamaged) == (name == "newer") {
			t.Errorf("%s: got %q, %v", name, images, err)
		}
	}
}

func TestAFullDiskKeepsTheRecords(t *testing.T) {
	disktest.Run(t, func(disk disktest.Disk) {
		s := Store{State: disk.Dir}
		r := saved(t, s, "/a")
		disk.Fill()
		r.Agent = "codex"
		for _, err := range []error{s.Save(r), s.SaveBases("/a", []string{"second"})} {
			if !errors.Is(err, syscall.ENOSPC) {
				t.Error(err)
			}
		}
		r, err := s.Load(r.Identity)
		must(t, err)
		if images, err := s.Bases("/a"); err != nil || r.Agent != "claude" || !slices.Equal(images, []string{"first"}) {
			t.Errorf("got %+v and %q, %v", r, images, err)
		}
	})
}
