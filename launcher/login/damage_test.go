package login

import (
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/agentvm/agentvm/internal/disktest"
	"github.com/agentvm/agentvm/policy/signin"
)

func TestALoginOutlastsAFullDiskAndAnotherHomesDamage(t *testing.T) {
	disktest.Run(t, func(disk disktest.Disk) {
		s, flow := Store(disk.Dir), signin.Of("claude")[0]
		for _, home := range []string{"a", "b"} {
			must(t, s.entry(home, flow).save(Login{Tokens: signin.Tokens{Access: "first"}}))
		}
		free := disk.Fill()
		if err := s.entry("b", flow).save(Login{Tokens: signin.Tokens{Access: "second"}}); !errors.Is(err, syscall.ENOSPC) {
			t.Error(err)
		}
		free()
		path := string(s.entry("a", flow))
		record, err := os.ReadFile(path)
		must(t, err)
		for name, damaged := range disktest.Damaged(record) {
			write(t, path, string(damaged))
			if _, err := (View{Store: s, Agent: "claude", Homes: []string{"a"}}).Logins(); err == nil || !strings.Contains(err.Error(), path+" is damaged; remove it") {
				t.Errorf("%s: got %v", name, err)
			}
			_, viewErr := View{Store: s, Agent: "claude", Homes: []string{"b"}}.Logins()
			if l, err := s.entry("b", flow).load(); err != nil || viewErr != nil || l.Access != "first" {
				t.Errorf("%s: the other home has %q, %v, %v", name, l.Access, err, viewErr)
			}
		}
	})
}
