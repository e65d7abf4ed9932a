package policy

import (
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
)

func checkRoundTrip(t *testing.T, p Policy) {
	t.Helper()
	p.Filesystem.Read, p.Filesystem.Write = nil, nil
	a, err := p.Annotations()
	if err != nil {
		return // over the limit
	}
	if got, err := a.Policy(); err != nil || !reflect.DeepEqual(got, p) {
		t.Errorf("%+v became %q, and then %+v, %v", p, a, got, err)
	}
	if err := a.CheckMarker([]string{a.Marker()}); err != nil {
		t.Error(err)
	}
}

func TestAnnotationsRoundTrip(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 3))
	for range 1000 {
		p := Policy{
			Profile:    pick(r, "", "container", "team_1"),
			Filesystem: Filesystem{Setuid: pick(r, nil, new(true), new(false))},
			Network:    pick(r, Network{}, Network{None: true}, Network{Classes: []Class{Host, Public}}),
			Resources:  Resources{CPUs: r.IntN(MaxCPUs + 1), Memory: pick(r, 0, MinMemory+Size(r.IntN(1<<16))*MiB)},
		}
		p.Network.Allow, p.Network.Deny = randomRules(r, 6), randomRules(r, 3)
		p.Network.Ingress = pick(r, nil, []PortRange{allPorts}, []PortRange{{80, 80}, {1, uint16(1 + r.IntN(65535))}})
		checkRoundTrip(t, p)
	}
}

func TestAnnotationsAsPeopleWriteThem(t *testing.T) {
	got, err := Annotations{
		"io.agentvm.egress.allow": "a.test, %2A.b.test\n\t c.test:22,",
		"io.agentvm.egress.deny":  "",
		"io.kubernetes.cri.x":     "%zz",
	}.Policy()
	if want := (Policy{Network: Network{Allow: mustRules("a.test *.b.test c.test:22")}}); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
}

func TestAnnotationMistakes(t *testing.T) {
	for _, c := range []struct{ key, value, want string }{
		{"io.agentvm.egress.dney", "a.test", `did you mean "io.agentvm.egress.deny"`},
		{"IO.AgentVM.egress.deny", "a.test", `did you mean "io.agentvm.egress.deny"`},
		{" io.agentvm.egress.deny", "a.test", "unknown annotation"},
		{"io.agentvm/egress.deny", "a.test", "unknown annotation"},
		{"io.agentvm.filesystem.write", "/", "unknown annotation"},
		{"io.agentvm.profile", "", "takes one value, not 0"},
		{"io.agentvm.profile", "a%2Fb", "not a profile name"},
		{"io.agentvm.egress.allow", "a.test%2Cb.test", `holds ','`},
		{"io.agentvm.egress.allow", "a%", "two hex digits"},
		{"io.agentvm.egress.allow", strings.Repeat("a.test,", 40000), "the limit is"},
		{"io.agentvm.secret.KEY", "a.test", `"io.agentvm.secret.KEY" is not enforced`},
		{"io.agentvm.ingress", "80,90-80", `"90-80" is not a port`},
		{"io.agentvm.fs.protect", "", "not enforced"},
	} {
		if _, err := (Annotations{c.key: c.value}).Policy(); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s=%.40s: got the error %v, want %q", c.key, c.value, err, c.want)
		}
	}
}

func TestMarkerNoticesALostAnnotation(t *testing.T) {
	a := Annotations{"io.agentvm.profile": "container", "io.agentvm.egress.deny": "a.test"}
	env := []string{"PATH=/bin", a.Marker()}
	delete(a, "io.agentvm.egress.deny")
	if err := a.CheckMarker(env); err == nil || !strings.Contains(err.Error(), "io.agentvm.egress.deny") {
		t.Errorf("got the error %v, want it to name the annotation", err)
	}
}
